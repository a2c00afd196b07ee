"""Write the fixtures in `files/`. It is run once, with the released gptkit first on the path:

PYTHONPATH=CHECKOUT-OF-3d1dcd8 python -P tests/released/format_2/record.py
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import gptkit
from gptkit import analysis

sys.path.insert(0, str(Path(__file__).parents[3]))  # these tests, and not the release's own
from tests import tiny
from tests.released.format_2 import program

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def spiking_llama(folder):
    sizes = {"num_hidden_layers": 2, "max_position_embeddings": 64}
    model = tiny.make_model(family="llama", tie_word_embeddings=False, **sizes)
    tiny.add_spike(model)
    tiny.save(model, folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def record_exact_llama(scratch):
    """Only the results are kept, as the truth for the int8 bundle."""
    bundle = gptkit.export_model(spiking_llama(scratch / "exact"), scratch / "llama-fp32")
    np.savez_compressed(program.FILES / "llama-fp32.npz", **program.results(gptkit.load(bundle)))


def record(scratch):
    record_exact_llama(scratch)
    gpt2 = tiny.save(tiny.make_model(n_layer=2, n_positions=64, n_inner=64), scratch / "tiny")
    for name in program.BUNDLES:
        family, _, precision = name.rpartition("-")
        checkpoint = spiking_llama(scratch / family) if family else gpt2
        with mock.patch("gptkit.export.build.MIN_WEIGHTS_FOR_TWIN", 0):
            bundle = gptkit.export_model(checkpoint, program.FILES / name, precision=precision)
        np.savez_compressed(bundle.with_suffix(".npz"), **program.results(gptkit.load(bundle)))
    lens = analysis.JacobianLens.fit(program.FILES / "fp32", windows=2, window_length=24)
    lens.save(program.FILES / "lens.npz")
    outputs = {
        "lens": program.read_through_lens(),
        "chat": program.chat(),
        "keys": program.use_everything(scratch),
    }
    (program.FILES / "outputs.json").write_text(json.dumps(outputs, indent=0) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPTKIT_HOME"] = folder
        record(Path(folder))
