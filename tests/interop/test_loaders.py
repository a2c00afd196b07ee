"""Each loader's recipe, taken from the docs and run with the real client on real models."""

import json
import re
import shutil
import sys
from functools import cache

import numpy as np
import pytest
import transformers

import gptkit
from benchmarks.browser import library_project
from benchmarks.environments import OPTIMUM, ROOT, Environment
from gptkit.base.defaults import DEFAULT_MODEL
from tests import tiny
from tests.interop.clients import SENTENCE, SENTENCE_IDS, output_lines

pytestmark = pytest.mark.interop

GENAI = Environment("genai", ("onnxruntime-genai==0.18.0",))
# The first release that reads opset 20.
OLDEST = Environment("onnxruntime-1.17", ("onnxruntime==1.17.*", "numpy<2", "tokenizers<1"))


def recipe(heading, bundle):
    page = (ROOT / "docs" / "loaders.md").read_text("utf-8")
    code = re.search(rf"## {re.escape(heading)}\n.*?```\w+\n(.*?)```", page, re.DOTALL)[1]
    assert '"models/gpt2"' in code
    return code.replace('"models/gpt2"', json.dumps(str(bundle)))


def test_plain_onnxruntime_generates_and_reads_a_hidden_state(gpt2_bundle, gpt2_reference):
    code = recipe("ONNX Runtime and NumPy", gpt2_bundle) + "print(state.tolist())"
    sentence, state = output_lines(sys.executable, "-c", code)
    assert sentence == SENTENCE
    _, states = tiny.run(gpt2_reference, SENTENCE_IDS[:-1])
    assert tiny.relative_error(json.loads(state), states[6, -1]) < 1e-4


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="ONNX Runtime 1.17 has no wheel for it")
def test_the_standard_graph_runs_on_an_old_onnxruntime(gpt2_bundle):
    code = recipe("ONNX Runtime and NumPy", gpt2_bundle)
    assert output_lines(OLDEST.python(), "-c", code) == [SENTENCE]


def test_optimum_generates_from_a_left_padded_batch(gpt2_bundle, gpt2_reference):
    extra = """
print(batch["attention_mask"][1].tolist())
print(ids[1, -7:].tolist())
alone = tokenizer("The T in GPT stands for", return_tensors="pt")
print(model.generate(**alone, max_new_tokens=6)[0].tolist())
"""
    lines = output_lines(OPTIMUM.python(), "-c", recipe("optimum", gpt2_bundle) + extra)
    mask, padded, alone = map(json.loads, lines[-3:])
    assert lines[0] == SENTENCE
    assert alone == SENTENCE_IDS
    assert mask == [0] * 6 + [1]
    logits, _ = tiny.run(gpt2_reference, padded[:-1])
    assert padded == [15496, *np.argmax(logits, -1)]


def run_node(code):
    if not shutil.which("npm"):
        pytest.skip("Node.js is not installed")
    return output_lines("node", "--input-type=module", "-e", code, folder=library_project())


def test_transformers_js_generates(gpt2_bundle):
    assert run_node(recipe("transformers.js", gpt2_bundle)) == [SENTENCE]


def test_genai_generates(gpt2_bundle):
    code = recipe("onnxruntime-genai", gpt2_bundle)
    assert output_lines(GENAI.python(), "-c", code) == [SENTENCE]


each_loader = pytest.mark.parametrize(
    "loader", ["ONNX Runtime and NumPy", "optimum", "transformers.js", "onnxruntime-genai"]
)


@cache
def sentences(checkpoint):
    """What transformers makes of the recipes' two prompts."""
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    prompts = (
        tokenizer(text, return_tensors="pt") for text in ("The T in GPT stands for", "Hello")
    )
    return [tokenizer.decode(model.generate(**ids, max_new_tokens=6)[0]) for ids in prompts]


def check_recipe(loader, checkpoint, bundle):
    code = recipe(loader, bundle)
    if loader == "transformers.js":
        lines = run_node(code)
    else:
        environment = {"optimum": OPTIMUM, "onnxruntime-genai": GENAI}.get(loader)
        lines = output_lines(environment.python() if environment else sys.executable, "-c", code)
    expected = sentences(checkpoint)[: 1 + (loader == "optimum")]
    assert lines == "".join(f"{text}\n" for text in expected).splitlines()


@each_loader
def test_each_loader_runs_the_other_families(real_family, loader):
    check_recipe(loader, *real_family)


@pytest.fixture(scope="module", params=["qwen2", "qwen3"])
def qwen(request, tmp_path_factory):
    """Random weights, with GPT-2's vocabulary under Qwen's rules."""
    folder = tmp_path_factory.mktemp("qwen") / "checkpoint"
    ends = {"bos_token_id": 50256, "eos_token_id": 50256}
    sizes = {"vocab_size": 50257, "num_hidden_layers": 6}  # one recipe reads the sixth state
    tiny.make_model(family=request.param, **sizes, **ends).save_pretrained(folder)
    transformers.Qwen2Tokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(folder)
    return folder, gptkit.export_model(folder, folder.with_name("bundle"))


@each_loader
def test_each_loader_runs_qwen(qwen, loader):
    check_recipe(loader, *qwen)
