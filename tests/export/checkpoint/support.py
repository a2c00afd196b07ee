"""Helpers for writing checkpoints by hand and checking what gptkit makes of them."""

import json
import tempfile
from pathlib import Path

import pytest
import safetensors.torch

import gptkit
from gptkit.export.checkpoint import read_checkpoint
from tests import tiny

IDS = [5, 17, 3, 60, 17, 0, 41, 9, 33]


def exported(checkpoint, **options):
    """The gptkit model of `checkpoint`, exported beside it."""
    output = Path(tempfile.mkdtemp(dir=checkpoint.parent)) / "bundle"
    bundle = gptkit.export_model(checkpoint, output, draft=False, **options)
    return gptkit.load(bundle, provider="cpu", threads=1)


def assert_matches(checkpoint, reference, ids=IDS, **options):
    """Exporting `checkpoint` must give the logits and the states of the transformers model."""
    model = exported(checkpoint, **options)
    logits, states = tiny.run(reference, ids)
    out = model.forward(ids)
    assert tiny.relative_error(out.logits, logits) < 1e-5
    assert tiny.relative_error(out.hidden_states, states) < 1e-5
    return model


def assert_refused(checkpoint, message, **options):
    """Reading `checkpoint`, weights and all, must fail with `message`."""
    with pytest.raises(gptkit.GptkitError, match=message):
        dict(read_checkpoint(checkpoint, **options).weights)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_weights(path, tensors):
    copies = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    path.unlink(missing_ok=True)
    safetensors.torch.save_file(copies, path, {"format": "pt"})
