"""N-gram lookup: what followed the text's last tokens when they came before."""

from typing import NamedTuple

LONGEST = 16  # a longer repeat is no more likely to go on


class Repeat(NamedTuple):
    """The last `size` tokens also stand earlier, where they end at `end`."""

    size: int = 0
    end: int = 0

    def continuation(self, ids: list[int], count: int) -> list[int]:
        """What followed them there. A short cycle goes round again."""
        period = len(ids) - self.end
        return [ids[self.end + n % period] for n in range(count)]


def repeats(ids: list[int]) -> dict[int, Repeat]:
    """For each token that has followed the last one before, its longest and latest repeat."""
    found: dict[int, Repeat] = {}
    end = ids.index(ids[-1]) + 1
    while end < len(ids):
        size, most = 1, min(end, LONGEST)
        while size < most and ids[end - 1 - size] == ids[-1 - size]:
            size += 1
        if ids[end] not in found or size >= found[ids[end]].size:
            found[ids[end]] = Repeat(size, end)
        end = ids.index(ids[-1], end) + 1
    return found


def longest_repeat(ids: list[int]) -> Repeat:
    return max(repeats(ids).values(), default=Repeat())
