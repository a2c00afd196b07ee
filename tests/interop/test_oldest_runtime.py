"""The oldest ONNX Runtime that gptkit supports: the last for Intel Macs and macOS 13."""

import json

import pytest

from benchmarks.environments import OLDEST_ORT
from gptkit.base.defaults import PRECISIONS
from gptkit.bench.engine import Engine
from gptkit.bench.suite import start_engine
from gptkit.runtime.fidelity import compare
from tests.interop.clients import output_lines

pytestmark = pytest.mark.interop


@pytest.mark.parametrize(
    ("precision", "settings"),
    [(precision, {"n_embd": 128}) for precision in PRECISIONS]
    + [("fp32", {"family": family}) for family in ("gpt_neox", "llama", "gpt_neo", "qwen3")],
)
def test_each_precision_and_family_runs_on_its_cpu(make_tiny, precision, settings):
    tiny = make_tiny(precision, **settings)
    here = Engine(str(tiny.bundle), 1, "cpu", True)
    prompts = [[5, 6, 7] * 4, [8, 9]]
    with start_engine(tiny.model.bundle, "cpu", 1, True, str(OLDEST_ORT.python())) as old:
        assert old.call("version").value.startswith("1.23.")
        logits = old.call("logits", prompts[0]).value
        assert compare(here.logits(prompts[0]), logits).kl < 1e-3
        for batch in (prompts[:1], prompts):
            tokens = old.call("generate", batch, 12).value
            assert [len(row) for row in tokens] == [12] * len(batch)
            if precision == "fp32":  # elsewhere, kernels that round differently may break a tie
                assert tokens == here.generate(batch, 12)


def test_the_providers_are_listed_without_their_share_of_nodes():
    [line] = output_lines(OLDEST_ORT.python(), "-m", "gptkit", "providers", "--json")
    rows = {row["name"]: row for row in json.loads(line)["providers"]}
    assert (rows["cpu"]["works"], rows["cpu"]["node_share"]) == (True, None)
