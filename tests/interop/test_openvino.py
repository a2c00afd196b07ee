"""A real second provider."""

import json

import pytest

from benchmarks.environments import OPENVINO
from tests.hooks import run_hooked
from tests.interop.clients import SENTENCE, SENTENCE_IDS, output_lines
from tests.tiny import relative_error, run

pytestmark = pytest.mark.interop

PROMPT = "The T in GPT stands for"

NODES = """
import json, sys
from pathlib import Path
from gptkit.bundle import Bundle
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.ort import providers
backend = OrtBackend(Bundle(Path(sys.argv[1])), providers.find("openvino"), 1)
print(json.dumps(backend.node_counts()))
"""

BATCH_AND_PATCH = """
import json, sys, gptkit
model = gptkit.load(sys.argv[1], provider="openvino", threads=1)
prompts = json.loads(sys.argv[2])
batch = model.generate_batch(prompts, max_new_tokens=12, ignore_eos=True)
print([done.token_ids for done in batch])
patch = gptkit.Patch("blocks.1.attn.hook_z", 2, positions=-1, heads=1)
out = model.forward(prompts[0], capture="blocks.2.attn.hook_pattern", edits=[patch])
print([out.logits.tolist(), out.activations["blocks.2.attn.hook_pattern"].tolist()])
"""


def test_openvino_generates_the_sentence(gpt2_bundle):
    options = ["-m", gpt2_bundle, "-n", "6", "--provider", "openvino", "--json"]
    [line] = output_lines(OPENVINO.python(), "-m", "gptkit", "generate", PROMPT, *options)
    result = json.loads(line)
    assert result["provider"] == "openvino"
    assert result["prompt"] + result["text"] == SENTENCE
    assert result["prompt_ids"] + result["token_ids"] == SENTENCE_IDS


def test_openvino_takes_the_matrix_products(gpt2_bundle):
    [line] = output_lines(OPENVINO.python(), "-c", NODES, gpt2_bundle)
    counts = json.loads(line)
    products = {name: ops.get("MatMul", 0) + ops.get("Gemm", 0) for name, ops in counts.items()}
    # Four linear layers and two products of attention in each block, then the head.
    assert products.pop("OpenVINOExecutionProvider") == 12 * 6 + 1
    assert not any(products.values())


def test_openvino_keeps_a_ragged_batch_apart_and_takes_a_patch(each_family):
    def edit(name, x):
        if name == "blocks.1.attn.hook_z":
            x[-1, 1] = 2

    prompts, reference = [[5, 6, 7] * 4, [8, 9], [3] * 154], each_family.reference
    command = OPENVINO.python(), "-c", BATCH_AND_PATCH, each_family.bundle, str(prompts)
    batch, (logits, pattern) = map(json.loads, output_lines(*command))
    assert list(map(len, batch)) == [12, 12, 6]
    for ids, new in zip(prompts, batch, strict=True):
        assert new == run(reference, ids + new)[0][len(ids) - 1 : -1].argmax(-1).tolist()
    expected, found = run_hooked(reference, prompts[0], edit)
    assert relative_error(logits, expected) < 1e-5
    assert relative_error(pattern, found["blocks.2.attn.hook_pattern"]) < 1e-5
