"""The check passes the same model, and fails wrong numbers by either of its two routes."""

from types import SimpleNamespace

import numpy as np
import pytest

from gptkit.bench.engine import Engine
from gptkit.bench.reference import Reference, is_sound


def check(tiny, spoiled=None, spoil=None):
    engine = Engine(str(tiny.bundle), 1, "cpu", False)

    def call(method, *arguments):
        value = getattr(engine, method)(*arguments)
        return SimpleNamespace(value=spoil(value) if method == spoiled else value)

    return Reference(tiny.model.bundle, 1).check(SimpleNamespace(call=call))


def test_the_same_model_is_sound(tiny):
    found = check(tiny)
    assert (found.kl, found.top1) == (pytest.approx(0, abs=1e-6), 1)
    assert is_sound(found, "fp32")


def test_slightly_wrong_logits_pass_as_int8_but_not_as_fp32(tiny):
    found = check(tiny, "logits", lambda logits: logits * 1.03)
    assert is_sound(found, "int8")
    assert not is_sound(found, "fp32")


def test_logits_that_are_not_numbers_never_pass(tiny):
    assert not is_sound(check(tiny, "logits", lambda logits: logits * np.nan), "int4")


def test_a_fault_in_decoding_alone_is_caught(tiny):
    found = check(tiny, "generate", lambda rows: [[(token + 1) % 256 for token in rows[0]]])
    assert found.kl < 1e-6
    assert not is_sound(found, "int4")
