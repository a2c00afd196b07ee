"""Each loader's recipe, taken from the docs and run with the real client on real GPT-2."""

import json
import re
import shutil
import sys

import numpy as np
import pytest

from benchmarks.environments import OPTIMUM, ROOT, Environment, node_project
from tests import tiny
from tests.interop.clients import SENTENCE, SENTENCE_IDS, output_lines

pytestmark = pytest.mark.interop

GENAI = Environment("genai", ("onnxruntime-genai==0.18.0",))
# The first release that reads opset 20.
OLDEST = Environment("onnxruntime-1.17", ("onnxruntime==1.17.*", "numpy<2", "tokenizers<1"))


def recipe(heading, bundle):
    page = (ROOT / "docs" / "providers.md").read_text("utf-8")
    code = re.search(rf"### {re.escape(heading)}\n.*?```\w+\n(.*?)```", page, re.DOTALL)[1]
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


@pytest.mark.skipif(not shutil.which("npm"), reason="Node.js is not installed")
def test_transformers_js_generates(gpt2_bundle):
    project = node_project("transformers-js", "@huggingface/transformers@4.3.2")
    code = recipe("transformers.js", gpt2_bundle)
    assert output_lines("node", "--input-type=module", "-e", code, folder=project) == [SENTENCE]


def test_genai_generates(gpt2_bundle):
    code = recipe("onnxruntime-genai", gpt2_bundle)
    assert output_lines(GENAI.python(), "-c", code) == [SENTENCE]
