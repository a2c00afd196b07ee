"""Write the fixtures in `files/`. It is run once, with the released gptkit first on the path:

PYTHONPATH=CHECKOUT-OF-7fc5cfa:. python -P tests/released/format_1/record.py
"""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import gptkit
from gptkit import analysis
from tests import tiny
from tests.released.format_1 import program


def record(scratch):
    model = tiny.make_model(n_layer=2, n_positions=64, n_inner=64)
    checkpoint = tiny.save(model, scratch / "tiny")
    with mock.patch("gptkit.workflows.build.MIN_WEIGHTS_FOR_DRAFT", 0):
        for precision in program.PRECISIONS:
            bundle = gptkit.export_model(checkpoint, program.FILES / precision, precision=precision)
            np.savez_compressed(bundle.with_suffix(".npz"), **program.results(gptkit.load(bundle)))
    lens = analysis.JacobianLens.fit(program.FILES / "fp32", windows=2, window_length=24)
    lens.save(program.FILES / "lens.npz")
    outputs = {"lens": program.read_through_lens(), "keys": program.use_everything(scratch)}
    (program.FILES / "outputs.json").write_text(json.dumps(outputs, indent=0) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPTKIT_HOME"] = folder
        record(Path(folder))
