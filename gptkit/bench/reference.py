"""Check that what is timed computes the right thing."""

import numpy as np

from gptkit.base.arrays import Array
from gptkit.bench.worker import Worker
from gptkit.bundle import Bundle
from gptkit.runtime.decoding.samples import sample_windows
from gptkit.runtime.fidelity import Fidelity, compare
from gptkit.runtime.model import Model

_SAMPLE_TOKENS = 64
_DECODED_TOKENS = 16

# precision: (most KL, least top-1 agreement). Well clear of what its rounding costs, so that only
# a fault crosses them.
_BOUNDS = {"fp32": (1e-4, 0.9), "fp16": (0.01, 0.75), "int8": (0.05, 0.6), "int4": (0.5, 0.3)}


def is_near(expected: Array, logits: Array, precision: str) -> bool:
    """For too few positions to count how often the likeliest tokens agree."""
    return compare(expected, logits).kl <= _BOUNDS[precision][0]


def is_sound(found: Fidelity, precision: str) -> bool:
    most_kl, least_top1 = _BOUNDS[precision]
    return found.kl <= most_kl and found.top1 >= least_top1


class Reference:
    """A bundle on the CPU, and a text that it wrote."""

    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        self.precision = bundle.precision
        self._model = Model(bundle, "cpu", threads, speculate=False)
        length = min(_SAMPLE_TOKENS, bundle.config.n_positions)
        self._ids: list[int] = sample_windows(self._model.backend, 1, length, 0)[0].tolist()
        self._logits = self._model.forward(self._ids).logits

    def prompt(self, length: int, shift: int = 0) -> list[int]:
        """A part of the text, which goes round as often as it must."""
        return [self._ids[(shift + n) % len(self._ids)] for n in range(length)]

    def check(self, worker: Worker) -> Fidelity:
        """KL over the text, read at once. Top-1 over greedy tokens, which tests the cache too."""
        kl = compare(self._logits, worker.call("logits", self._ids).value).kl
        half = len(self._ids) // 2
        prompt = self._ids[:half]
        [tokens] = worker.call("generate", [prompt], min(_DECODED_TOKENS, half)).value
        choices = self._model.forward(prompt + tokens[:-1]).logits[half - 1 :].argmax(-1)
        return Fidelity(abs(kl), float(np.mean(choices == tokens)))
