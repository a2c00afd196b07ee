"""A back end runs the model. Its caches take ragged feeds, and own their memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from gptkit.base.arrays import Array
from gptkit.bundle import Bundle
from gptkit.runtime.edits import Change


@dataclass(eq=False)
class Slot:
    """One sequence's part of a cache. Only the cache changes it."""

    limit: int  # the most tokens that it will hold
    changes: Sequence[Change] = ()
    expected: int = 0  # the tokens that are already waiting for it
    length: int = 0
    place: int = 0  # where its keys and values lie, if it has any
    suspect: bool = False  # its logits overflowed, or have not yet shown that its edits do not


@dataclass(frozen=True)
class Feed:
    """Tokens to append to a slot."""

    slot: Slot
    tokens: Sequence[int]
    logits: int = 0  # for how many of the last ones
    capture: Sequence[str] = ()


@dataclass(frozen=True)
class Output:
    logits: Array  # [last tokens, vocab]
    activations: dict[str, Array]  # for the tokens that were fed, in fp32


class Cache(ABC):
    """The keys and values of many sequences. For one thread at a time."""

    @abstractmethod
    def join(self, limit: int, changes: Sequence[Change] = (), expected: int = 0) -> Slot:
        """An empty slot for up to `limit` tokens, whose activations get `changes`."""

    @abstractmethod
    def fork(self, slot: Slot, limit: int | None = None) -> Slot:
        """A second slot with the same tokens."""

    @abstractmethod
    def leave(self, slot: Slot) -> None: ...

    @abstractmethod
    def feed(self, feeds: Sequence[Feed]) -> list[Output]:
        """Append tokens to some of the slots: any number to each."""


class Backend(ABC):
    """A bundle, ready to run. Any thread may share it."""

    name: str  # of its provider
    on_cpu: bool  # elsewhere a pass costs far more than a token

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.bundle, self.config, self.threads = bundle, bundle.config, threads

    @abstractmethod
    def cache(self) -> Cache:
        """An empty one."""
