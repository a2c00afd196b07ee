"""A user's program, written against the manual of the release at 3d1dcd8. Only ever add to it.

It uses what that release added to the one before, whose program is in `format_1`.
"""

import json
import shlex
from contextlib import chdir
from pathlib import Path

import click
import numpy as np

import gptkit
from gptkit import analysis, datasets
from gptkit.cli.main import main
from tests.released.format_1 import program as earlier
from tests.released.format_1.program import TEXT, VECTOR, read
from tests.saes import save_sae

FILES = Path(__file__).parent.resolve() / "files"
BUNDLES = ("fp32", "fp16", "int8", "int4", "llama-int8")
IDS = [256, *range(40, 52)]  # the start token first, which is where Llama's neuron spikes
Z = "blocks.1.attn.hook_z"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]

RUN = "-m BUNDLE --precision fp32 --provider cpu --threads 1"
TABLE = "rows.csv --column text --encoding utf-8"
TASK = "-m BUNDLE --pairs pairs.csv --encoding utf-8 --threads 1 --json"
COMMANDS = [
    f"generate Hi {RUN} -n 4 --min-new-tokens 2 --ignore-eos --overflow slide --logprobs 2 --json",
    "generate Hi -m BUNDLE -n 4 --presence-penalty 1 --frequency-penalty 1 --logit-bias 7 -5 "
    "--no-repeat-ngram-size 2 --samples 2 --temperature 1 --seed 1 --json",
    "generate Hi -m BUNDLE -n 3 --beams 2 --length-penalty 0.5 --json",
    "generate Hi -m BUNDLE --schema schema.json --json",
    "generate Hi -m BUNDLE --regex [a-c]{2} --json",
    "generate Hi -m BUNDLE --choice yes --choice no --json",
    "generate -m BUNDLE -n 2 --prompts rows.csv --column text -o completions.csv --json",
    f"score {TABLE} {RUN} --context-column context --by word --json",
    f"score {TABLE} -m BUNDLE --by token --no-start-token --json",
    f"score {TABLE} -m BUNDLE --against rival --start-token -o scores.jsonl --json",
    f"embed {TABLE} {RUN} --layer 1 --layer 2 --pooling last --no-start-token --json",
    f"extract {TABLE} {RUN} --capture blocks.*.hook_resid_post --start-token -o acts --json",
    f"analyze attribute {TASK}",
    "analyze attribute abc -m BUNDLE --answer x --foil y --json",
    f"analyze circuit {TASK} --edges 5 --steps 2",
    f"analyze patch {TASK} --target heads --to logits",
    "analyze patch abc -m BUNDLE --target mlp --ablate zero --json",
    "analyze neuron -m BUNDLE --neuron 1.3 --corpus rows.csv --column text --tokens 99 --top 2 "
    "--json",
    "analyze neuron abc -m BUNDLE --direction direction.npy --layer 1 --json",
    "analyze neuron abc -m BUNDLE --sae sae --feature 2 --no-centre --json",
    "analyze features abc -m BUNDLE --sae sae --centre --top 2 --steer 1 --strength 2 -n 2 --json",
]
# These would wait for clients, or need the network or a cluster, so they are only parsed.
PARSED = [
    f"serve {RUN} --host 127.0.0.1 --port 0 --api-key k --allow-origin http://a.test "
    "--allow-host a.test --name m --queue 4 --memory 64 --prefix-cache 8",
    "export owner/name --revision main --subfolder inner --threads 1",
    "score rows.xlsx --sheet first --ray auto --revision main --subfolder inner",
    f"chat {RUN} --system Hello -n 4 --temperature 1 --stop x --no-speculate --json",
]


def results(model):
    """What each method of a model gives."""
    captured = model.forward(
        IDS, capture=[Z, "blocks.0.hook_mlp_out", "blocks.0.attn.hook_pattern"]
    )
    patches = [
        gptkit.Patch(name=Z, value=captured.activations[Z] / 2, positions=-1, heads=[0, 1]),
        gptkit.Patch("blocks.1.hook_resid_pre", VECTOR, slice(2, 5), add=True),
    ]
    few = {"max_new_tokens": 6, "min_new_tokens": 6}
    penalties = {"presence_penalty": 1, "frequency_penalty": 1, "no_repeat_ngram_size": 2}
    [first, second] = model.generate_samples(prompt=IDS, n=2, temperature=1, seed=5, **few)
    return earlier.results(model) | {
        **captured.activations,
        "patched_logits": model.forward(IDS, edits=patches, logits="last").logits,
        "patched_log_probs": model.score(IDS, edits=patches).log_probs,
        "first_log_probs": model.generate(IDS, logprobs=20, **few).top_log_probs[0],
        "samples_ids": first.token_ids + second.token_ids,
        "beam_ids": model.generate(IDS, beams=3, length_penalty=0.5, **few).token_ids,
        "penalised_ids": model.generate(IDS, logit_bias={70: 3}, **penalties, **few).token_ids,
        "regex_ids": model.generate(IDS, regex="[a-z]{5}").token_ids,
    }


def read_through_lens():
    lens = analysis.JacobianLens.load(path=FILES / "lens.npz", model=FILES / "fp32")
    return analysis.lens(TEXT, FILES / "fp32", lens=lens).readout.probability.tolist()


def chat():
    """The prompt that Llama's template makes, and the ids that the model reads."""
    model = gptkit.load(FILES / "llama-int8")
    reply = model.chat(messages=MESSAGES, max_new_tokens=2)
    return [model.chat_prompt(messages=MESSAGES), reply.prompt_ids]


def use_everything(scratch):
    """Use each public name and flag. Returns the keys of each command's JSON."""
    with chdir(scratch):
        Path("rows.csv").write_text(
            "context,text,rival\nIt was,a seal,a Ohio\nIn,the sea,sea the\n"
        )
        Path("pairs.csv").write_text("clean,corrupted,answer,foil\nabc,abd,x,y\ndef,deg,y,x\n")
        Path("schema.json").write_text(json.dumps({"type": "boolean"}))
        np.save("direction.npy", VECTOR)
        save_sae(Path("sae"))
        model = gptkit.load(FILES / "fp32", prefix_cache=8, revision=None, subfolder=None)
        _use_model(model)
        _use_tables(model)
        _use_studies(model)
        for command in PARSED:
            name, *words = shlex.split(command)
            main.get_command(click.Context(main), name).make_context(name, words)
        return {command: earlier.run(command, FILES / "fp32") for command in COMMANDS}


def _use_model(model):
    assert Z in model.activation_names
    assert "ln_f.weight" in model.bundle.weights()
    read(model.weights, "W_E W_pos W_U W_Q W_K W_V W_O W_in W_out b_Q b_K b_V b_O b_in b_out")
    [out] = model.forward_batch([TEXT], capture=Z)
    assert Z in out.activations
    options = {"overflow": "slide", "logits_processor": lambda ids, logits: logits}
    read(model.generate(TEXT, max_new_tokens=2, logprobs=1, **options), "log_probs top_ids")
    assert model.generate(TEXT, choices=["yes", "no"]).text in ("yes", "no")
    assert model.generate(TEXT, schema={"type": "boolean"}).text in ("true", "false")


def _use_tables(model):
    rows = [{"text": "a seal", "context": "It was", "rival": "a Ohio"}]
    given = {"data": rows, "model": model, "column": "text"}
    [row] = datasets.score(**given, context_column="context", against="rival", stride=9)
    assert {"log_prob", "n_tokens", "perplexity", "greedy", "against_log_prob", "correct"} < {*row}
    words = datasets.score(**given, by="word", start_token=True)
    assert {"row", "position", "word", "surprisal", "surprisal_uncorrected"} <= {*words[0]}
    [row] = datasets.embed(**given, layer=1, pooling="first", start_token=False)
    assert len(row["embedding"]) == 32
    samples = datasets.generate(**given, samples=2, max_new_tokens=2, temperature=1)
    assert {"completion", "finish_reason", "n_tokens", "row", "sample"} <= {*samples[1]}
    common = {"output": "states", "ray": None, "encoding": "utf-8", "sheet": None}
    datasets.extract("rows.csv", model, capture=Z, column="text", start_token=True, **common)
    for name in (Z, "row", "position", "token"):
        assert len(np.load(f"states/{name}/000000.npy")) == 15
    assert Path("states/extract.json").is_file() and Path("states/rows.jsonl").is_file()


def _use_studies(model):
    sae = analysis.load_sae(source="sae", centre=True)
    read(sae, "hook head architecture tensors k centre start_token context")
    x = model.forward(TEXT, capture=sae.hook).activations[sae.hook]
    decoded = sae.decode(features=sae.encode(x=x), x=x)
    assert decoded.shape == sae.inputs(x=x).shape
    assert sae.direction(feature=1).shape == (32,)
    edits = [sae.patch(model=model, values=decoded), sae.steer(model=model, feature=1, strength=2)]
    model.forward(TEXT, edits=edits)

    pair = {"clean": ["abc"], "corrupted": ["abd"], "model": model, "answer": "x", "foil": "y"}
    steering = {"steer": 1, "strength": 2, "max_new_tokens": 2}
    studies = [
        (
            analysis.attribute(texts=["abc"], model=model, answer="x", foil="y"),
            "heads mlps embeddings biases total each",
        ),
        (
            analysis.circuit(model=model, pairs="pairs.csv", encoding="utf-8", edges=5, steps=2),
            "edges sizes kept_by_pair head_scores_by_pair clean kept head_scores heads",
        ),
        (
            analysis.patch(**pair, target="heads", to="logits"),
            "tokens each clean patched shares recovered spread",
        ),
        (analysis.patch(["ab", "cd"], model=model, target="mlp", ablate="mean"), "recovered"),
        (
            analysis.neuron(texts=[TEXT], model=model, neuron="1.3", tokens=99, top=2),
            "passages promoted suppressed",
        ),
        (analysis.neuron(TEXT, model, direction=VECTOR, layer=1), "passages"),
        (
            analysis.neuron(None, model, sae=sae, feature=1, corpus="rows.csv", column="text"),
            "notes",
        ),
        (
            analysis.features(texts=TEXT, model=model, sae="sae", top=2, **steering),
            "tokens active error losses recovered",
        ),
        (
            analysis.frequency(model, samples=99, windows=2, window_length=20),
            "unseen parts.static parts.initial parts.partial",
        ),
    ]
    for result, attributes in studies:
        read(result, f"notes inputs {attributes}")
        assert result.to_dict() and result.table().header and result.table().to_csv()
