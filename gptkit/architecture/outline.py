"""Run the block over shapes alone, to list its activations and what reads the residual stream."""

from collections.abc import Sequence
from typing import NamedTuple

from gptkit.architecture.block import transformer
from gptkit.architecture.config import Config
from gptkit.architecture.ops import Ops


class Sketch(NamedTuple):
    """What is known of a value without computing it."""

    shape: tuple[int, ...]  # for one token, less any axis of the tokens attended to
    activation: str = ""  # its name, once it has been tapped
    added: tuple[str, ...] = ()  # the activations that have been added to it, in order


class Outline(Ops[Sketch]):
    """Here alone, heads have an axis of their own."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.shapes: dict[str, tuple[int, ...]] = {}  # of each activation, in order
        self.streams: dict[str, Sketch] = {}  # the residual stream as each norm reads it
        transformer(self, Sketch(()))

    def tap(self, activation: str, x: Sketch) -> Sketch:
        self.shapes[activation] = x.shape
        return x._replace(activation=activation)

    def is_tapped(self, activation: str) -> bool:
        return True

    def embed_tokens(self, ids: Sketch) -> Sketch:
        return Sketch((self.config.n_embd,))

    def embed_positions(self) -> Sketch:
        return Sketch((self.config.n_embd,))

    def add(self, a: Sketch, b: Sketch) -> Sketch:
        return Sketch(a.shape, added=(*a.added, b.activation))

    def multiply(self, a: Sketch, b: Sketch) -> Sketch:
        return Sketch(a.shape)

    def split(self, x: Sketch, widths: Sequence[int]) -> Sequence[Sketch]:
        return [Sketch((width,)) for width in widths]

    def split_heads(self, x: Sketch, widths: Sequence[int]) -> Sequence[Sketch]:
        size = self.config.head_size
        return [Sketch((width // size, size)) for width in widths]

    def norm(self, name: str, x: Sketch) -> Sketch:
        self.streams[name] = x
        return Sketch(x.shape)

    def norm_heads(self, name: str, x: Sketch, heads: int) -> Sketch:
        return Sketch(x.shape)

    def linear(self, name: str, x: Sketch) -> Sketch:
        return Sketch((self.config.linears[name].outputs,))

    def activate(self, x: Sketch) -> Sketch:
        return Sketch(x.shape)

    def rotate(self, x: Sketch, heads: int) -> Sketch:
        return Sketch(x.shape)

    def remember(self, layer: int, k: Sketch, v: Sketch) -> tuple[Sketch, Sketch]:
        return k, v

    def scores(self, q: Sketch, keys: Sketch, scale: float) -> Sketch:
        return Sketch(q.shape[:1])

    def causal_softmax(self, scores: Sketch, window: int | None) -> Sketch:
        return Sketch(scores.shape)

    def mix(self, pattern: Sketch, values: Sketch) -> Sketch:
        return Sketch((*pattern.shape, values.shape[-1]))

    def linear_by_head(self, name: str, z: Sketch) -> Sketch:
        return Sketch((z.shape[0], self.config.linears[name].outputs))

    def sum_heads(self, name: str, parts: Sketch) -> Sketch:
        return Sketch(parts.shape[1:])
