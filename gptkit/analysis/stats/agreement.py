"""What raw counts, log counts and ranks agree on. A few common tokens can sway any one of them."""

from dataclasses import dataclass
from enum import StrEnum

from gptkit.analysis.stats.correlation import Correlation
from gptkit.analysis.stats.decomposition import Decomposition

OTHER_TRANSFORM = {"count": "log", "log": "count"}


class Verdict(StrEnum):
    """Which tokens have the longer vectors."""

    RARE = "rare"
    COMMON = "common"
    UNCLEAR = "unclear"  # none of the three can be told from zero
    DISPUTED = "disputed"  # they differ


_BY_SIGN = {-1: Verdict.RARE, 0: Verdict.UNCLEAR, 1: Verdict.COMMON}


@dataclass(frozen=True)
class Agreement:
    """One decomposition by each transform. Ranks are the same in both."""

    by_count: Decomposition
    by_log: Decomposition

    def by(self, transform: str) -> Decomposition:
        return self.by_log if transform == "log" else self.by_count

    @property
    def static(self) -> Verdict | None:
        return _verdict(self.by_count.static, self.by_log.static)

    @property
    def partial(self) -> list[Verdict | None]:
        return list(map(_verdict, self.by_count.partial, self.by_log.partial))

    def layers(self, verdict: Verdict) -> list[int]:
        return [layer for layer, found in enumerate(self.partial, 1) if found is verdict]


def _verdict(by_count: Correlation | None, by_log: Correlation | None) -> Verdict | None:
    if by_count is None or by_log is None:
        return None
    # Ranks take their error from the logs, which are as even as they are.
    signs = {by_count.sign, by_log.sign, by_log.spearman_sign}
    return _BY_SIGN[signs.pop()] if len(signs) == 1 else Verdict.DISPUTED
