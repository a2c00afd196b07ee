"""A user's program, written against the release at 7fc5cfa. Only ever add to it."""

import json
import shlex
from contextlib import chdir
from operator import attrgetter
from pathlib import Path

import numpy as np
from click.testing import CliRunner

import gptkit
from gptkit import analysis
from gptkit.cli.main import main

FILES = Path(__file__).parent.resolve() / "files"
PRECISIONS = ("fp32", "fp16", "int8", "int4")
TEXT = "It was the best of times"
VECTOR = np.linspace(-2, 2, 32, dtype=np.float32)
SAMPLING = {"temperature": 1.5, "top_k": 50, "top_p": 0.95, "min_p": 0.001, "seed": 3}

RUN = "--precision fp32 --provider cpu --threads 1"
FIT = "--windows 1 --window-length 20"
COMMANDS = [
    "--version",
    "-h",
    "export BUNDLE -o a --precision fp32 --tokenizer BUNDLE --verify --no-draft",
    "export BUNDLE --output a --force",
    f"generate Hi -m BUNDLE -n 3 {RUN} --temperature 1 --top-k 9 --top-p 0.9 --min-p 0.1 --json",
    "generate Hi --model BUNDLE --max-new-tokens 3 --repetition-penalty 2 --seed 1 --stop x",
    "generate -m BUNDLE --prompts words.txt --hidden-states states.npz --no-speculate --json",
    "generate Hi -m BUNDLE --steer up down --steer-layer 1 --steer-strength 2",
    f"score corpus.txt -m BUNDLE --stride 9 --html page.html {RUN} --json",
    "providers -m BUNDLE --precision fp32 --json",
    f"bench -m BUNDLE {RUN} --prompt-tokens 8 -n 2 --new-tokens 2 --rounds 1 --no-speculate --json",
    "generate Hi -m BUNDLE --precision fp16 -n 1",
    "cache list --json",
    "cache remove BUNDLE --precision fp16",
    "analyze -m BUNDLE -o out --corpus corpus.txt",
    "analyze tokens Hi --model BUNDLE --output out --json",
    "analyze neighbors a -m BUNDLE --space unembedding --top 3 --json",
    "analyze pca ab cd ef -m BUNDLE --layer 1 --pooling last --leading-space --start-token --json",
    "analyze pca --words words.csv -m BUNDLE --by-layer --json",
    f"analyze frequency -m BUNDLE --corpus corpus.txt --transform log {FIT} --json",
    f"analyze frequency -m BUNDLE --samples 99 --seed 1 {FIT} --json",
    "analyze lens Hi -m BUNDLE --lens jacobian --token a --regress-frequency logits "
    "--corpus corpus.txt --json",
    "analyze attention Hi -m BUNDLE --layer 1 --head 2 --json",
    "analyze patch abc abd -m BUNDLE --answer x --foil y --json",
    "analyze surprise Hello -m BUNDLE --stride 9 --json",
    "cache remove --all",
]


def results(model):
    """What each method of a model gives."""
    edits = [
        gptkit.AddVector(layer=1, vector=VECTOR, positions=[2, 5]),
        gptkit.ReplaceState(layer=2, position=3, state=VECTOR),
        gptkit.SilenceHead(layer=0, head=1),
    ]
    out = model.forward(prompt=TEXT)
    edited = model.forward(TEXT, attentions=True, edits=edits, logits="last")
    done = model.generate(prompt=TEXT, max_new_tokens=12, ignore_eos=True, hidden_states=True)
    score = model.score(text=TEXT * 4, stride=20, alternatives=2)
    batch = model.generate_batch(prompts=[TEXT, "a"], repetition_penalty=1.2, stop="~", **SAMPLING)
    return {
        "logits": out.logits[-4:],
        "hidden_states": out.hidden_states[:, -4:],
        "edited_logits": edited.logits,
        "edited_stream": edited.residual_stream[:, :6],
        "attentions": edited.attentions[:, :, -1],
        "prompt_states": done.hidden_states[:, :4],
        "log_probs": score.log_probs,
        "top_log_probs": score.top_log_probs,
        "embedding": model.embed(texts=["a b", TEXT], layer=1, pooling="last", start_token=True),
        "steering_vector": model.steering_vector(toward="up", away="down", layer=1),
        "greedy_ids": done.token_ids,
        "sampled_ids": batch[0].token_ids + batch[1].token_ids,
        "steered_ids": model.generate(TEXT, max_new_tokens=12, edits=edits).token_ids,
    }


def read_through_lens():
    lens = analysis.JacobianLens.load(path=FILES / "lens.npz", model=FILES / "fp32")
    return analysis.lens(TEXT, FILES / "fp32", lens=lens).readout.probability.tolist()


def use_everything(scratch):
    """Use each public name and flag. Returns the keys of each command's JSON."""
    with chdir(scratch):
        Path("corpus.txt").write_text(f"{TEXT}, it was the worst of times. " * 30)
        Path("words.txt").write_text("seal\nwhale\n")
        Path("words.csv").write_text("word,group\nseal,a\nwhale,a\nOhio,b\nUtah,b\n")
        _use_studies(_use_model())
        return {command: run(command, FILES / "fp32") for command in COMMANDS}


def _use_model():
    options = {"precision": "fp32", "tokenizer": None, "verify": False, "force": True}
    folder = gptkit.export_model(model=FILES / "fp32", output="b", draft=True, **options)
    model = gptkit.load(model=folder, precision="fp32", provider="cpu", threads=1, speculate=False)
    assert isinstance(model, gptkit.Model)
    assert issubclass(gptkit.GptkitError, Exception)
    assert gptkit.__version__
    assert model.decode(ids=model.encode(text=TEXT)) == TEXT
    assert model.prompt_ids(prompt="") == [model.config.bos_token_id]
    read(model, "provider tokenizer.size bundle.folder bundle.precision bundle.manifest.source")
    read(model.config, "n_layer n_head n_embd n_inner n_positions vocab_size head_size")
    *_, last = model.stream(prompt=TEXT, max_new_tokens=2)
    read(last, "text")
    read(last.completion, "prompt text prompt_ids token_ids finish_reason hidden_states")
    [out] = model.forward_batch(prompts=[TEXT], attentions=True, edits=[[]], logits="none")
    read(out, "token_ids logits hidden_states residual_stream attentions")
    read(model.score(TEXT), "token_ids log_probs top_ids top_log_probs perplexity n_tokens")
    return model


def _use_studies(model):
    words = {"pooling": "last", "leading_space": True, "start_token": True}
    fit = {"corpus": "corpus.txt", "windows": 1, "window_length": 20, "seed": 1}
    lens = analysis.JacobianLens.fit(model=model, vocabulary_only=False, **fit)
    lens.save(path="lens.npz")
    lens.check(model=model)
    assert lens.transport(layer=0, states=VECTOR).shape == (32,)
    assert lens.token_norms(model=model).shape == (2, 257)
    read(lens, "matrices provenance.windows")
    corrected = {"token": "a", "regress_frequency": "lengths", "corpus": "corpus.txt"}
    readout = "top_ids top_probabilities rank probability entropy kl".replace(" ", " readout.")
    studies = [
        (analysis.tokens(text=TEXT, model=model), "ids labels"),
        (analysis.neighbors(word="a", model=model, space="embedding", top=2), "labels"),
        (
            analysis.pca(words=["ab", "cd"], model=model, layer=1, **words),
            "vectors loadings.ratios",
        ),
        (analysis.pca_by_layer(None, model, file="words.csv", **words), "layers scores"),
        (analysis.frequency(model=model, transform="log", samples=9, **fit), "counts norms lens"),
        (analysis.lens(TEXT, model, lens="lens.npz", **corrected), f"layers readout.{readout}"),
        (analysis.attention(TEXT, model, layer=0, head=0), "maps scores.induction"),
        (analysis.attention(text=TEXT, model=model), "scores.previous_token"),
        (
            analysis.patch(clean="abc", corrupted="abd", model=model, answer="x", foil="y"),
            "recovered clean corrupted patched",
        ),
        (analysis.surprise(text=TEXT, model=model, stride=9), "score.log_probs"),
    ]
    for result, attributes in studies:
        assert isinstance(result, analysis.Result)
        read(result, f"notes {attributes}")
        assert result.to_dict() and result.table().rows
    first = studies[0][0]
    assert first.figure() and first.to_html() and first.save(folder="out")
    read(analysis.report(model=model, corpus="corpus.txt"), "results notes save to_html")


def read(thing, attributes):
    attrgetter(*attributes.split())(thing)


def run(command, bundle):
    """Returns the keys of the command's JSON."""
    words = [str(bundle) if word == "BUNDLE" else word for word in shlex.split(command)]
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == 0, (command, done.stderr)
    lines = done.stdout.splitlines() if "--json" in words else []
    return sorted({key for line in lines for key in _keys(json.loads(line))})


def _keys(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield path + key
            yield from _keys(inner, f"{path}{key}.")
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(inner, path)
