"""What a cache is given to read, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass

from gptkit.base.arrays import Array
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
