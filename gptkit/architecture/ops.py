"""The operations that `block.py` is written in. A back end gives each of them a meaning."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from gptkit.architecture.config import Config

Value = TypeVar("Value")


class Ops(ABC, Generic[Value]):
    """Values are [batch, t, features], with heads side by side, unless a method says otherwise.

    A `name` is that of one of `Config.layers`.
    """

    config: Config

    def tap(self, activation: str, x: Value) -> Value:
        """The value to go on with."""
        return x

    def is_tapped(self, activation: str) -> bool:
        """Whether to compute an activation that the plain pass goes without."""
        return False

    def narrow(self, x: Value) -> Value:
        """Only the tokens whose final states are wanted."""
        return x

    def split_heads(self, x: Value, widths: Sequence[int]) -> Sequence[Value]:
        """Split into parts that each hold whole heads."""
        return self.split(x, widths)

    def attend_at_once(self, layer: int, packed: Value) -> Value | None:
        """What `block.attend` gives, if the back end has a faster way to it."""
        return None

    @abstractmethod
    def embed_tokens(self, ids: Value) -> Value: ...

    @abstractmethod
    def embed_positions(self) -> Value: ...

    @abstractmethod
    def add(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def multiply(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def split(self, x: Value, widths: Sequence[int]) -> Sequence[Value]: ...

    @abstractmethod
    def norm(self, name: str, x: Value) -> Value: ...

    @abstractmethod
    def norm_heads(self, name: str, x: Value, heads: int) -> Value:
        """Norm each head's channels by themselves. All heads share the gain."""

    @abstractmethod
    def linear(self, name: str, x: Value) -> Value: ...

    @abstractmethod
    def activate(self, x: Value) -> Value: ...

    @abstractmethod
    def rotate(self, x: Value, heads: int) -> Value:
        """Turn the first channels of each head by its token's position."""

    @abstractmethod
    def remember(self, layer: int, k: Value, v: Value) -> tuple[Value, Value]:
        """The keys and values of all tokens so far, each [batch, key heads, s, head size]."""

    @abstractmethod
    def scores(self, q: Value, keys: Value, scale: float) -> Value:
        """[batch, heads, t, s]. Neighbouring heads share a key head, if there are fewer."""

    @abstractmethod
    def causal_softmax(self, scores: Value, window: int | None) -> Value:
        """Over the last axis, with weight only on the tokens that `mask.visible` allows."""

    @abstractmethod
    def mix(self, pattern: Value, values: Value) -> Value:
        """Each head's weighted sum of values."""

    @abstractmethod
    def linear_by_head(self, name: str, z: Value) -> Value:
        """[batch, t, heads, width]: each head's part of `linear`, without the bias."""

    @abstractmethod
    def sum_heads(self, name: str, parts: Value) -> Value:
        """The rest of `linear`: the sum of those parts, and the bias."""
