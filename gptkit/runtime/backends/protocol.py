"""A back end runs the model. Its caches take ragged feeds, and own their memory."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gptkit.base.arrays import Array
from gptkit.bundle import Bundle
from gptkit.runtime.edits import Change

BLOCK = 16  # tokens whose keys and values are saved together
MAX_TREE = 48  # tokens in the part of a feed that branches
MAX_TOP = 256  # logits in a shortlist


@dataclass(eq=False)
class Slot:
    """One sequence's part of a cache. Only the cache changes it."""

    limit: int  # the most tokens that its text will have
    changes: Sequence[Change] = ()
    expected: int = 0  # the tokens that are already waiting for it
    length: int = 0


class Feed(NamedTuple):
    """Tokens to append to a slot."""

    slot: Slot
    tokens: Sequence[int]
    logits: int = 0  # for how many of the last ones
    capture: Sequence[str] = ()
    # The last tokens may form a tree. Each of those has the index in the tree of the one that it
    # follows, or -1 for the token before the tree. The tree may branch only if the back end
    # `takes_trees`, and the feed has no edits and captures no map.
    parents: Sequence[int] = ()
    top: int = 0  # if set, a shortlist that holds this many of the highest logits will do

    @property
    def trunk(self) -> int:
        """How many tokens come before the tree."""
        return len(self.tokens) - len(self.parents)

    @property
    def branches(self) -> bool:
        return any(parent != node - 1 for node, parent in enumerate(self.parents))


class Output(NamedTuple):
    logits: Array  # [last tokens, vocab], or [last tokens, shortlist]
    activations: dict[str, Array]  # for the tokens that were fed, in fp32
    shortlist: Array | None = None  # [last tokens, shortlist]: whose logits those are
    states: Array | None = None  # [last tokens, width], if the cache can `guess` from them


class Draw(NamedTuple):
    """How the token at one position will be chosen."""

    temperature: float  # 0 is greedy
    noise: int  # which, with a token's id, gives its Gumbel noise


class Guess(NamedTuple):
    """What may come next, the likeliest first."""

    tokens: list[int]
    chances: list[float]
    state: Array  # from which to guess the token after


class Cache(ABC):
    """The keys and values of many sequences. For one thread at a time."""

    @abstractmethod
    def join(self, limit: int, changes: Sequence[Change] = (), expected: int = 0) -> Slot:
        """An empty slot for up to `limit` tokens, whose activations get `changes`.

        Room for the `expected` ones is taken at once, so a prompt fed in chunks is never moved.
        """

    @abstractmethod
    def fork(self, slot: Slot, limit: int | None = None) -> Slot:
        """A second slot with the same tokens."""

    @abstractmethod
    def leave(self, slot: Slot) -> None: ...

    @abstractmethod
    def feed(self, feeds: Sequence[Feed]) -> list[Output]:
        """Append tokens to some of the slots: any number to each."""

    def trim(self, slot: Slot, length: int) -> None:
        """Forget all but the first `length` tokens."""
        slot.length = min(slot.length, length)

    def keep(self, slot: Slot, start: int, path: Sequence[int]) -> None:
        """Of the tokens that were fed from `start` on, forget all but one path, given by index."""
        self.trim(slot, start + len(path))

    @abstractmethod
    def save(self, slot: Slot, block: int) -> Array:
        """A copy of the keys and values of one `BLOCK` of tokens, for `load`."""

    @abstractmethod
    def load(self, slot: Slot, blocks: Sequence[Array], length: int) -> None:
        """Fill an empty slot with the first `length` tokens of `blocks`."""

    def guess(self, state: Array, token: int, repeats: Mapping[int, int], draw: Draw) -> Guess:
        """Ask the bundle's ridge what follows `token`, which was chosen from `state` [width].

        `repeats` has each token that followed the same one before, and the length of that repeat.
        """
        raise NotImplementedError


class Backend(ABC):
    """A bundle, ready to run. Any thread may share it."""

    name: str  # of its provider
    on_cpu: bool  # elsewhere a pass costs far more than a token, and nothing is drafted
    on_host: bool  # its caches lie in main memory, and so can `save`
    ragged: bool  # feeds of any sizes share a pass, and a tree costs no more than a chain
    takes_trees: bool  # a feed may branch. Unless it is `ragged`, no branch can be kept
    chunk: int  # tokens of a prompt that are worth one pass
    free_rows: int  # tokens that a pass runs in about the time of one
    row_cost: float  # the share of that time which each further one takes
    draft_model: "Backend | None" = None  # a quicker copy, which guesses this one's tokens

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.bundle, self.config, self.threads = bundle, bundle.config, threads

    @abstractmethod
    def cache(self) -> Cache:
        """An empty one."""

    @abstractmethod
    def cache_bytes(self, limits: Sequence[int]) -> int:
        """What a cache may grow to, with a slot for each of `limits`."""
