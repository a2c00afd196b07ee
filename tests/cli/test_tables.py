"""The commands that take a table."""

import csv
import io
import json

import numpy as np
import pytest
from click.testing import CliRunner

from gptkit import AddVector, datasets
from gptkit.cli.main import main

PROMPTS = ["The sky is", "Dear reader,\nI"]
FILES = {
    "p.csv": 'id,prompt\n007,The sky is\n008,"Dear reader,\nI"\n',
    "p.jsonl": "".join(json.dumps({"id": n, "prompt": p}) + "\n" for n, p in enumerate(PROMPTS)),
    "pairs.csv": "good,bad\na cat,a cats\n,x\n",
}


@pytest.fixture
def run(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return lambda words: cli(*words.split(), "-m", tiny.bundle, "--provider", "cpu")


def records(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("name", ["p.csv", "p.jsonl"])
def test_prompts_come_from_a_table(run, tiny, tmp_path, name):
    expected = [done.text for done in tiny.model.generate_batch(PROMPTS, max_new_tokens=4)]
    printed = records(run(f"generate --prompts {name} -n 4 --json").stdout)
    assert [(row["prompt"], row["text"]) for row in printed] == [
        *zip(PROMPTS, expected, strict=True)
    ]
    summary = json.loads(run(f"generate --prompts {name} -n 4 -o out.jsonl --json").stdout)
    rows = records((tmp_path / "out.jsonl").read_text())
    assert list(rows[0]) == ["id", "prompt", "completion", "finish_reason", "n_tokens", "error"]
    assert ([row["completion"] for row in rows], summary["rows"]) == (expected, 2)


def test_a_prompt_that_fails_costs_only_its_row(tiny):
    options = {"max_new_tokens": 3, "temperature": 1, "seed": 2}
    rows = datasets.generate(["a", "x" * 200, "b", " ", "c"], tiny.model, **options)
    assert "200 tokens" in rows[1]["error"] and "empty" in rows[3]["error"]
    expected = [tiny.model.generate(prompt, **options).text for prompt in "abc"]
    assert [row["completion"] for row in rows[::2]] == expected


def test_each_sample_gets_a_row(run, tiny, tmp_path):
    run("generate --prompts p.csv -n 3 --samples 2 --top-k 50 --seed 1 --logprobs 0 -o out.jsonl")
    rows = records((tmp_path / "out.jsonl").read_text())
    assert [(row["row"], row["sample"]) for row in rows] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    done = tiny.model.generate(PROMPTS[1], max_new_tokens=3, top_k=50, seed=2, logprobs=0)
    assert rows[3]["completion"] == done.text
    assert rows[3]["log_prob"] == pytest.approx(done.log_probs.sum(), rel=1e-4)


def test_a_table_with_no_column_is_still_one_text_with_a_note(run):
    result = run("score p.jsonl --json")
    assert json.loads(result.stdout)["n_tokens"] == len(FILES["p.jsonl"]) - 2
    assert "give --column. Its columns: 'id', 'prompt'" in result.stderr


def test_with_no_output_the_rows_are_printed(run, tiny):
    rows = list(csv.DictReader(io.StringIO(run("score p.csv --column prompt --by word").stdout)))
    assert [(row["id"], row["word"]) for row in rows[2:4]] == [("007", "is"), ("008", "Dear")]
    words = ["score", "--column", "prompt", "--json", "-m", str(tiny.bundle)]
    piped = CliRunner().invoke(main, words, input=FILES["p.jsonl"])
    assert records(piped.stdout) == datasets.score("p.jsonl", tiny.model, column="prompt")


def test_pairs_print_their_accuracy_and_a_count_of_failures(run):
    result = run("score pairs.csv --column good --against bad --json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["accuracy"], summary["errors"]) == (0, 1, 1)
    assert "1 of 2 rows failed" in result.stderr


def test_embed_and_extract(run, tmp_path):
    run("embed p.csv p.jsonl --column prompt --layer 0 --layer 2 -o e.jsonl")
    rows = records((tmp_path / "e.jsonl").read_text())
    assert len(rows) == 4 and len(rows[3]["embedding_0"]) == len(rows[3]["embedding_2"]) == 32
    run("extract --capture hook_embed blocks.*.attn.hook_z p.csv --column prompt -o acts")
    assert len(json.loads((tmp_path / "acts/extract.json").read_text())["activations"]) == 4
    assert np.load("acts/blocks.2.attn.hook_z/000000.npy").shape == (26, 4, 8)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("score p.csv --column text -o o.csv", "Its columns: 'id', 'prompt'"),
        ("score p.csv --column prompt -o p.csv", "also an input"),
        ("score p.csv --column prompt -o o.pdf", "does not give a format"),
        ("score p.csv --column prompt -o o.csv --stride 0", "stride"),
        ("score p.csv --column prompt --html o.html", "not a table"),
        ("score q*.csv --column prompt", "No file matches"),
        ("score p.csv p.jsonl", "one text"),
        ("extract p.csv --column prompt --capture hook_nothing -o o", "no activation"),
        ("extract p.csv --column prompt --capture hook_embed -o .", "not empty"),
        ("generate hi -o o.csv", "need --prompts"),
        ("generate --prompts pairs.csv", "Give --column"),
        ("generate --prompts p.csv -o o.csv --hidden-states s.npz", "no place"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(run, tmp_path, words, message):
    result = run(words)
    assert result.exit_code != 0 and message in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == FILES


@pytest.mark.parametrize("output", ["", "-o out.csv"])
def test_equal_prompts_with_one_seed_get_a_note(run, tmp_path, output):
    (tmp_path / "same.txt").write_text("Rain\nSnow\nRain\nRain\n")
    words = f"generate -n 1 {output} --prompts"
    assert run(f"{words} same.txt --top-k 5 --seed 1").stderr.count("--samples") == 1
    for other in ("same.txt --top-k 5", "same.txt --seed 1", "p.csv --top-k 5 --seed 1"):
        assert "--samples" not in run(f"{words} {other}").stderr


def test_printed_and_written_prompts_are_steered_alike(run, tiny, tmp_path):
    edit = AddVector(1, 50 * tiny.model.steering_vector("a", "b", 1))
    expected = tiny.model.generate_batch(PROMPTS, max_new_tokens=6, edits=[edit])
    words = "generate --prompts p.csv -n 6 --steer a b --steer-strength 50"
    printed = records(run(f"{words} --json").stdout)
    run(f"{words} -o out.jsonl")
    written = records((tmp_path / "out.jsonl").read_text())
    assert [row["token_ids"] for row in printed] == [done.token_ids for done in expected]
    assert [row["completion"] for row in written] == [done.text for done in expected]


def test_an_option_that_the_model_refuses_is_blamed_on_no_line(run):
    result = run("generate --prompts p.csv --logit-bias 99999 1")
    assert result.exit_code == 1 and "logit_bias" in result.stderr and "Line" not in result.stderr
