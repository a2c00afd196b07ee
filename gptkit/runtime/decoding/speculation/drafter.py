"""Drafts that cost almost nothing: from n-gram lookup, and from the bundle's ridge."""

import heapq
from typing import NamedTuple

from gptkit.base.arrays import Array
from gptkit.runtime.backends.protocol import Backend, Cache, Guess
from gptkit.runtime.decoding.sampling import Sampler
from gptkit.runtime.decoding.speculation.ngrams import Repeat, longest_repeat, repeats
from gptkit.runtime.decoding.tree import Tree

MOST_GUESSES = 15

# How often a repeat of each length goes on by one more token, in sampled text. The last holds for
# all longer ones.
_GOES_ON = (
    0.0,
    0.13,
    0.38,
    0.45,
    0.6,
    0.66,
    0.7,
    0.73,
    0.76,
    0.8,
    0.85,
    0.88,
    0.9,
    0.92,
    0.94,
    0.98,
)
_LONG_REPEAT = 5  # the ridge has nothing to add to one of this length
_FREE_CHANCE = 0.08  # even a free row takes a little time
_BEST_CHANCE = 0.3  # of the ridge's best guess, before it is asked, and less the cost of asking
_MEMORY = 32  # guesses, over which the ridge's chances are checked against its hits


class Room(NamedTuple):
    """What one sequence's guesses may cost in the next pass."""

    free: int  # how many rows cost next to nothing
    least: float  # the chance of being right that any other needs

    @classmethod
    def among(cls, count: int, backend: Backend) -> "Room | None":
        """For each of `count` sequences. None if no guess can pay."""
        if count > 1 and not backend.ragged:  # each draft would need a pass of its own
            return None
        least = count * backend.row_cost  # a row delays them all, and a hit serves only one
        return cls(max(0, backend.free_rows // count - 1), least) if least < 1 else None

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
        # Options such as a penalty, which the ridge knows nothing of, make it overrate itself.
        self._hits = self._expected = 3.0
        self._last: tuple[int, int, float] | None = None  # a best guess: position, token, chance

    def draft(self, ids: list[int], state: Array | None, depth: int, room: Room) -> Tree:
        """The last of `ids`, and up to `depth` guesses in a row after it.

        `state` is what that last token was chosen from, if the cache can guess from it.
        """
        self._check_last_guess(ids)
        tree = Tree()
        tree.add(-1, ids[-1:])
        if depth > 0:
            repeat = longest_repeat(ids)
            if state is None or repeat.size >= _LONG_REPEAT:
                tree.add(0, repeat.continuation(ids, min(depth, _worth_following(repeat, room))))
            else:
                self._add_rivals(tree, ids, state, depth, room)
        return tree

    def _check_last_guess(self, ids: list[int]) -> None:
        if self._last and self._last[0] < len(ids):
            position, token, chance = self._last
            self._hits += (ids[position] == token) - self._hits / _MEMORY
            self._expected += chance - self._expected / _MEMORY
        self._last = None

    def _add_rivals(self, tree: Tree, ids: list[int], state: Array, depth: int, room: Room) -> None:
        """Grow the tree by the likeliest guess, for as long as that is worth a row."""
        trust = min(1.0, 1.2 * self._hits / self._expected)
        chances = [1.0]  # by node
        states = {-1: state}  # by node: what its children are chosen from
        heap = [_Candidate(-_BEST_CHANCE, 0)]
        while heap and len(tree) <= MOST_GUESSES:
            minus_chance, parent, token = heapq.heappop(heap)
            if not room.takes(-minus_chance, len(tree) - 1):
                return
            if token >= 0:
                node = tree.add(parent, [token])
                chances.append(-minus_chance)
                heapq.heappush(heap, _Candidate(minus_chance * _BEST_CHANCE, node))
            elif len(path := tree.path(parent)) <= depth:
                guess = self._guess(ids + path[1:], states[tree.parents[parent]])
                states[parent] = guess.state
                for rival, chance in zip(guess.tokens, guess.chances, strict=True):
                    heapq.heappush(
                        heap, _Candidate(-trust * chance * chances[parent], parent, rival)
                    )

    def _guess(self, ids: list[int], state: Array) -> Guess:
        sizes = {follower: repeat.size for follower, repeat in repeats(ids).items()}
        guess = self._cache.guess(state, ids[-1], sizes, self._sampler.draw(len(ids)))
        if self._last is None and guess.chances[0] > 0:  # and so is no NaN
            self._last = len(ids), guess.tokens[0], guess.chances[0]
        return guess


def _worth_following(repeat: Repeat, room: Room) -> int:
    """For how many tokens. The longer a repeat has lasted, the likelier it is to go on."""
    chance = 1.0
    for count in range(MOST_GUESSES if repeat.size else 0):
        chance *= _GOES_ON[min(repeat.size + count, len(_GOES_ON) - 1)]
        if not room.takes(chance, count):
            return count
    return MOST_GUESSES if repeat.size else 0
