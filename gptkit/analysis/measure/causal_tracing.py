"""Causal tracing (Meng, Bau, Andonian and Belinkov, 2022).

Noise on the subject's embeddings hides a fact. Each run then gets one token's clean activations
back, and the answer's probability shows how much of the fact they hold.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from gptkit.analysis.measure.patching import PatchedRun, Swap, final_states
from gptkit.analysis.measure.recording import Network, Recording
from gptkit.analysis.task import EncodedTask, Work
from gptkit.analysis.weights import embedding, row_norms
from gptkit.architecture.activations import in_blocks, residual_stream
from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.progress import track
from gptkit.runtime.logits import check_finite
from gptkit.runtime.metric import ProbabilityDifference
from gptkit.runtime.model import Model

RESIDUAL = "residual"
_WINDOWED = {"mlp": "hook_mlp_out", "attention": "hook_attn_out"}
TARGETS = (RESIDUAL, *_WINDOWED)


@dataclass(frozen=True)
class Noise:
    seed: int
    samples: int
    deviation: float

    def draw(self, tokens: int, width: int) -> Array:
        """[samples, tokens, width]. The manual gives this recipe, so that others can repeat it."""
        normal = np.random.default_rng(self.seed).standard_normal((self.samples, tokens, width))
        return (self.deviation * normal).astype(np.float32)


@dataclass(frozen=True, eq=False)
class TracedFact:
    """The answer's probabilities. Those with noise are means over its samples."""

    subject: range  # of positions
    clean: float
    corrupted: float
    restored: dict[str, Array]  # by target: [layers + 1, tokens], or [layers, tokens] for windows


def embedding_deviation(model: Model) -> float:
    """The standard deviation of all the embedding's entries, with no copy of it."""
    matrix = embedding(model)
    mean_square = np.square(row_norms(matrix)).sum() / matrix.size
    return math.sqrt(mean_square - matrix.mean(dtype=np.float64) ** 2)


def usual_window(config: Config) -> int:
    """The paper restores 10 of GPT-2 XL's 48 blocks. This is as large a share."""
    return math.ceil(config.n_layer * 10 / 48)


def work(config: Config, samples: int, targets: int, length: int) -> Work:
    """At most, for one fact. On average a run starts half way along and half way up."""
    runs = samples * targets * (config.n_layer + 1) * length
    return Work(tokens=runs * (length + 1) / 4, readings=runs)


class CausalTracer:
    """For the facts of a task, whose `subjects` are given as positions."""

    def __init__(self, task: EncodedTask, subjects: Sequence[range], noise: Noise) -> None:
        self._network = network = Network.of(task.model)
        self._prompts, self._subjects, self._noise = task.clean, subjects, noise
        answers, no_foils = [tokens.ids for tokens in task.answers], [()] * len(task)
        head = network.weights[network.config.unembedding]
        self._probability = ProbabilityDifference(head, answers, no_foils)

    def ends(self, n: int) -> tuple[float, float]:
        """The answer's probability after prompt `n` as it is, and with noise."""
        clean, *noisy = self._read(n, self._record(n).final)
        return float(clean), float(np.mean(noisy))

    def trace(self, targets: Sequence[str], window: int) -> list[TracedFact]:
        config, samples = self._network.config, self._noise.samples
        grids = [_sites(config, target, window) for target in targets]
        names = [name for sites in grids for site in sites for name in site.names]
        facts = []
        steps = list(product(range(len(self._prompts)), range(1, samples + 1)))
        for n, row in track(steps, "Tracing"):
            if row == 1:
                recording = self._record(n, [*names, *residual_stream(config)])
                plain = self._read(n, recording.final)
                corrupted, tokens = float(plain[1:].mean()), len(self._prompts[n])
                restored = [np.full((len(sites), tokens), corrupted) for sites in grids]
                by_target = dict(zip(targets, restored, strict=True))
                facts.append(TracedFact(self._subjects[n], float(plain[0]), corrupted, by_target))
            runs = _runs(recording, row, self._subjects[n].start, grids)
            for batch, states in final_states(self._network, runs):
                for run, probability in zip(batch, self._read(n, states), strict=True):
                    grid, layer = run.key
                    restored[grid][layer, run.start] += (probability - plain[row]) / samples
        return facts

    def _record(self, n: int, keep: Iterable[str] = ()) -> Recording:
        return _WithNoise(self._network, self._prompts[n], keep, self._subjects[n], self._noise)

    def _read(self, n: int, final: Array) -> Array:
        """Final states [rows, width] -> the probabilities of fact `n`'s answer."""
        probabilities = self._probability(self._network.normed(final), [n] * len(final))
        check_finite(probabilities.sum())
        return probabilities


class _WithNoise(Recording):
    """Row 0 is the prompt as it is. Each further row has a sample of the noise on its subject."""

    def __init__(
        self, network: Network, ids: list[int], keep: Iterable[str], subject: range, noise: Noise
    ) -> None:
        self._subject, self._added = subject, noise.draw(len(subject), network.config.n_embd)
        super().__init__(network, [ids] * (1 + noise.samples), keep)

    def embed_tokens(self, ids: Array) -> Array:
        x = super().embed_tokens(ids)
        x[1:, self._subject] += self._added
        return x


class _Site(NamedTuple):
    """The activations that one run restores, and the first block that has any of them."""

    names: list[str]
    block: int


def _sites(config: Config, target: str, window: int) -> list[_Site]:
    """One for each layer, or for the window of blocks around each block."""
    if target == RESIDUAL:
        stream = enumerate(residual_stream(config))
        return [_Site([name], min(layer, config.n_layer - 1)) for layer, name in stream]
    names = in_blocks(config, _WINDOWED[target])
    starts = (block - window // 2 for block in range(config.n_layer))
    return [_Site(names[max(start, 0) : start + window], max(start, 0)) for start in starts]


def _runs(
    recording: Recording, row: int, first: int, grids: Sequence[Sequence[_Site]]
) -> Iterator[PatchedRun]:
    """Those that can change the answer. The noise reaches no token before position `first`."""
    last, top = len(recording.positions) - 1, recording.config.n_layer - 1
    for position, (grid, sites) in product(range(first, last + 1), enumerate(grids)):
        for layer, (names, block) in enumerate(sites):
            clean, noisy = ([recording.kept[n][own, position] for n in names] for own in (0, row))
            # After the last attention, no other position reaches the last.
            too_late = position < last and block == top and not names[0].endswith("resid_pre")
            if not too_late and not np.array_equal(clean, noisy):
                swaps = [Swap(n, x[None], slice(None)) for n, x in zip(names, clean, strict=True)]
                yield PatchedRun(recording, row, block, position, swaps, (grid, layer))
