"""Sizes at which an exporter's habits show."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gptkit
from gptkit.bundle import Bundle
from gptkit.bundle.layout import WEIGHTS
from gptkit.export.verify import run_graph
from tests import tiny

pytestmark = pytest.mark.slow

# getrusage would report this process's own peak, which a child inherits.
EXPORT = """
import sys, gptkit
gptkit.export_model(sys.argv[1], sys.argv[2], draft=sys.argv[3] == "draft")
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""
RUN_EACH_GRAPH = """
import sys, pathlib, gptkit.bundle, gptkit.export.verify as verify
bundle = gptkit.bundle.Bundle(pathlib.Path(sys.argv[1]))
for graph in verify.graphs_of(bundle):
    verify.run_graph(bundle, graph, list(range(16)))
"""


def peak_unmapped_bytes(*command):
    """Mapped files are left out, since the system takes their pages back when it needs them."""
    process, kilobytes = subprocess.Popen(command), []
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        kilobytes += re.findall(r"RssAnon:\s*(\d+)", status)
        time.sleep(0.05)
    assert process.returncode == 0
    return 1024 * max(map(int, kilobytes))


def export_peak_bytes(source, output, draft):
    command = [sys.executable, "-c", EXPORT, source, output, "draft" if draft else ""]
    return 1024 * int(subprocess.check_output(command))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_model_over_protobufs_two_gigabytes_exports_and_runs(tmp_path):
    reference = tiny.make_model(n_embd=2048, n_layer=11, n_head=32, n_positions=32)
    ids = list(range(0, 250, 25))
    expected_logits, expected_states = tiny.run(reference, ids)
    source = tiny.save(reference, tmp_path / "checkpoint")
    del reference

    peak = export_peak_bytes(source, tmp_path / "bundle", draft=False)
    bundle = Bundle(tmp_path / "bundle")
    size = (bundle.folder / WEIGHTS).stat().st_size
    assert size > 2**31
    assert peak < size / 4
    for graph in ("model", "fused"):
        logits, states = run_graph(bundle, graph, ids)
        assert tiny.relative_error(logits, expected_logits) < 1e-4
        assert tiny.relative_error(states, expected_states) < 1e-4
    assert peak_unmapped_bytes(sys.executable, "-c", RUN_EACH_GRAPH, bundle.folder) < size / 2
    done = gptkit.load(bundle.folder).generate(ids, max_new_tokens=1, ignore_eos=True)
    assert done.token_ids == [expected_logits[-1].argmax()]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_gpt2_medium_exports_in_under_one_and_a_half_times_its_weights(tmp_path):
    peak = export_peak_bytes("openai-community/gpt2-medium", tmp_path / "bundle", draft=True)
    assert peak < 1.5 * (tmp_path / "bundle" / WEIGHTS).stat().st_size
