"""Drafts that cost almost nothing: from n-gram lookup, and from the bundle's ridge."""

import heapq
from typing import NamedTuple

from gptkit.base.arrays import Array
from gptkit.runtime.backends.protocol import Backend, Cache
from gptkit.runtime.decoding.sampling import Sampler
from gptkit.runtime.decoding.speculation.ngrams import Repeat, longest_repeat, repeats
from gptkit.runtime.decoding.tree import Tree

MOST_GUESSES = 15

# How often a repeat of each length goes on by one more token, in sampled text. The last holds for
# all longer ones.
_GOES_ON = (0.0, 0.2, 0.35, 0.5, 0.6, 0.67, 0.72, 0.76, 0.8, 0.83, 0.86, 0.88, 0.9, 0.92, 0.95)
_LONG_REPEAT = 6  # the ridge has nothing to add to one of this length
_FREE_CHANCE = 0.06  # even a free row takes a little time
_BEST_CHANCE = 0.45  # what the ridge's best guess is expected to have, before it is asked


class Room(NamedTuple):
    """What one sequence's guesses may cost in the next pass."""

    free: int  # how many rows cost next to nothing
    least: float  # the chance of being right that any other needs

    @classmethod
    def among(cls, count: int, backend: Backend) -> "Room | None":
        """For each of `count` sequences. None if no guess can pay."""
        if not backend.ragged:  # a sequence with a draft would need a pass of its own
            return cls(0, 0.35) if count == 1 else None
        # A further row takes 1 / free_rows of a pass, in which each sequence gains a token or so.
        least = 1.3 * count / backend.free_rows
        return cls(backend.free_rows // count - 1, least) if least < 1 else None

    def takes(self, chance: float, guesses: int) -> bool:
        """Whether one more is worth a row, after so many `guesses`."""
        return chance >= (_FREE_CHANCE if guesses < self.free else self.least)


class _Candidate(NamedTuple):
    """A guess that may follow `parent` or, with no `token`, those yet to be made there."""

    minus_chance: float  # so that a heap gives the likeliest first
    parent: int
    token: int = -1


class Drafter:
    """Drafts for one sequence."""

    def __init__(self, cache: Cache, sampler: Sampler) -> None:
        self._cache, self._sampler = cache, sampler

    def draft(self, ids: list[int], state: Array | None, depth: int, room: Room) -> Tree:
        """The last of `ids`, and up to `depth` guesses in a row after it.

        `state` is what that last token was chosen from, if the cache can guess from it.
        """
        tree = Tree()
        tree.add(-1, ids[-1:])
        if depth > 0:
            repeat = longest_repeat(ids)
            if state is None or repeat.size >= _LONG_REPEAT:
                tree.add(0, repeat.continuation(ids, min(depth, _worth_following(repeat, room))))
            else:
                self._add_rivals(tree, ids, state, depth, room)
        return tree

    def _add_rivals(self, tree: Tree, ids: list[int], state: Array, depth: int, room: Room) -> None:
        """Grow the tree by the likeliest guess, for as long as that is worth a row."""
        chances, states = [1.0], {-1: state}  # by node; each state chooses that node's children
        heap = [_Candidate(-_BEST_CHANCE, 0)]
        while heap and len(tree) <= MOST_GUESSES:
            minus_chance, parent, token = heapq.heappop(heap)
            if not room.takes(-minus_chance, len(tree) - 1):
                return
            if token >= 0:
                chances.append(-minus_chance)
                heapq.heappush(
                    heap, _Candidate(minus_chance * _BEST_CHANCE, tree.add(parent, [token]))
                )
            elif len(path := tree.path(parent)) <= depth:
                text = ids + path[1:]
                sizes = {follower: repeat.size for follower, repeat in repeats(text).items()}
                draw = self._sampler.draw(len(text))
                guess = self._cache.guess(states[tree.parents[parent]], text[-1], sizes, draw)
                states[parent] = guess.state
                for rival, chance in zip(guess.tokens, guess.chances, strict=True):
                    heapq.heappush(heap, _Candidate(-chance * chances[parent], parent, rival))


def _worth_following(repeat: Repeat, room: Room) -> int:
    """For how many tokens. The longer a repeat has lasted, the likelier it is to go on."""
    chance = 1.0
    for count in range(MOST_GUESSES if repeat.size else 0):
        chance *= _GOES_ON[min(repeat.size + count, len(_GOES_ON) - 1)]
        if not room.takes(chance, count):
            return count
    return MOST_GUESSES if repeat.size else 0
