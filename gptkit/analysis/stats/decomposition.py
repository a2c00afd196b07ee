"""Split the link between vectors' lengths and frequency into W_U's part and the layers'."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gptkit.analysis.stats.correlation import Correlation, chance_band, correlation, slopes, widened
from gptkit.analysis.stats.jackknife import margin
from gptkit.analysis.stats.probes import Probes
from gptkit.base.arrays import Array


@dataclass(frozen=True)
class Decomposition:
    """None is a correlation that is undefined."""

    static: Correlation | None  # r(‖W_U[k]‖, frequency)
    initial: list[Correlation | None]  # the same, for each fresh initialisation
    partial: list[Correlation | None]  # from layer 1: r(‖v[l,k]‖, frequency, given ‖W_U[k]‖)
    chance: float


def decompose(
    frequency: Array,
    head: Array,
    lens_norms: Array,
    fresh_norms: Sequence[Array],
    probes: Sequence[Probes],
    without_each: Callable[[Array], Array] | None,
) -> Decomposition:
    """Frequency and each of `fresh_norms` are [vocab]. `lens_norms` is [layers, vocab].

    The last layer's norms are those of `head` itself, so nothing of them is left to correlate. The
    others come from `probes`. Counts from samples have `without_each`, from `leave_one_out`.
    """

    def measured(norms: Array, given: Array | None, layer: Probes | None) -> Correlation | None:
        if (found := correlation(norms, frequency, given)) is None:
            return None
        by_norm, by_frequency = slopes(norms, frequency, given)
        windows = margin(layer.influences(head, norms, by_norm)) if layer else 0
        counts = margin(without_each(by_frequency)) if without_each else 0
        return widened(found, windows, counts)

    *carried, own = lens_norms
    partial = [measured(norms, own, layer) for norms, layer in zip(carried, probes, strict=True)]
    return Decomposition(
        static=measured(own, None, None),
        initial=[correlation(norms, frequency) for norms in fresh_norms],
        partial=[*partial, None],
        chance=chance_band(len(frequency)),
    )
