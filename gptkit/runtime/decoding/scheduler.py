"""The one decoding loop, for every graph, provider and batch, with or without drafts."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from gptkit.base.arrays import Array
from gptkit.graphs.spec import Form
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.ort.cache import Cache
from gptkit.runtime.backends.protocol import Feed, Output, Slot
from gptkit.runtime.batching import BATCH_BYTES, BATCH_ROWS, cache_bytes
from gptkit.runtime.decoding import sharing
from gptkit.runtime.decoding.drafts import Drafter
from gptkit.runtime.decoding.prefix_cache import WORTH_SHARING, Block, Prefixes
from gptkit.runtime.decoding.sequence import Sequence

# A long prompt goes in parts, since ONNX Runtime keeps the memory of its largest pass.
_PART = {"cpu": 128}
_DEVICE_PART = 2048


@dataclass
class _Live:
    slot: Slot
    offset: int = 0  # the row's, when the slot was begun
    opening: Array | None = None  # the logits that followed the prompt
    drafter: Drafter | None = None


class Scheduler:
    """Steps all live rows. A waiting row starts when there is room for it, in the order given.

    For one thread at a time. A row that fails gets an `error`, and the others go on.
    """

    def __init__(
        self,
        backend: OrtBackend,
        speculate: bool = False,
        budget: int = BATCH_BYTES,
        prefixes: Prefixes | None = None,
        reading: int | None = None,
    ) -> None:
        """`budget` bounds the bytes of keys and values, though one row may always run.

        `reading` is about how many tokens of prompts a step may take on, while the rest wait.
        """
        self._backend, self._budget, self._reading = backend, budget, reading
        self._speculate = speculate and backend.form is Form.FUSED
        self._part = _PART.get(backend.provider.name, _DEVICE_PART)
        self._part = min(self._part, reading or self._part)
        self._cache = Cache(backend, decoding=True)
        self._prefixes = prefixes if self._cache.on_host else None
        self._waiting: deque[Sequence] = deque()
        self._admitted: list[
            Sequence
        ] = []  # these have room, but a live row is reading their prompt
        self._live: dict[Sequence, _Live] = {}

    @property
    def busy(self) -> bool:
        return bool(self._live or self._admitted or self._waiting)

    @property
    def running(self) -> int:
        return len(self._live) + len(self._admitted)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def add(self, seq: Sequence) -> None:
        if not seq.done:
            self._waiting.append(seq)

    def remove(self, seq: Sequence) -> None:
        """Drop a row, finished or not, and free its slot."""
        if live := self._live.pop(seq, None):
            self._remember(seq, live)
            self._cache.leave(live.slot)
        elif seq in self._admitted:
            self._admitted.remove(seq)
        elif not seq.done and seq in self._waiting:
            self._waiting.remove(seq)

    def branch(self, parents: Mapping[Sequence, Sequence]) -> None:
        """Replace the live rows with new ones, each going on from where its parent is."""
        old, self._live = self._live, {}
        for seq, parent in parents.items():
            live = old[parent]
            self._live[seq] = _Live(self._cache.fork(live.slot), live.offset, live.opening)
        for live in old.values():
            self._cache.leave(live.slot)

    def run(self, seqs: Iterable[Sequence]) -> Iterator[list[Sequence]]:
        """Complete `rows`, yielding after each step. The first to fail ends them all."""
        for seq in seqs:
            self.add(seq)
        try:
            while self.busy:
                moved = self.step()
                for seq in moved:
                    if seq.error:
                        raise seq.error
                yield moved
        except GeneratorExit:  # what a stream has read stays of use when it is dropped
            for seq in list(self._live):
                self.remove(seq)
            raise

    def step(self) -> list[Sequence]:
        """Move live rows on by a token or more, or by a part of their prompts. Returns them."""
        while self._waiting and self._has_room(self._waiting[0]):
            self._admitted.append(self._waiting.popleft())
        # A first token that needs no pass does not wait for one. After a pass, rows start before
        # those that it finished leave, so that they can still take over what was read.
        moved = self._start_admitted() or self._feed() + self._start_admitted()
        for seq in moved:
            if seq.done:
                self.remove(seq)
        return moved

    def _has_room(self, seq: Sequence) -> bool:
        seqs = [seq, *self._admitted, *self._live]
        needed = cache_bytes(self._backend.config, len(seqs) * max(each.limit for each in seqs))
        return len(seqs) == 1 or (len(seqs) <= BATCH_ROWS and needed <= self._budget)

    def _start_admitted(self) -> list[Sequence]:
        """Give rows their slots. Returns those whose first logits were at hand."""
        if not self._admitted:
            return []
        loads: dict[Sequence, list[Block]] = {}
        seqs = self._admitted
        self._admitted = [seq for seq in seqs if not self._start(seq, loads)]
        for seq, blocks in loads.items():  # once all have joined, memory grows but once
            self._cache.load(self._live[seq].slot, [block.values for block in blocks])
        moved = []
        for seq in seqs:
            if live := self._live.get(seq):
                seq.reused = live.slot.length
                if live.opening is not None:
                    moved.append(seq)
                    try:
                        if not seq.finish_reason:
                            seq.advance(live.opening[None], ())
                    except Exception as error:
                        seq.error = error
        return moved

    def _start(self, seq: Sequence, loads: dict[Sequence, list[Block]]) -> bool:
        """Start from the most of its prompt that has been read. False if more is worth a wait."""
        others = {other: live for other, live in self._live.items() if not other.error}
        skips = sharing.may_skip(seq)
        blocks = self._prefixes.find(seq.ids) if self._prefixes and skips else []
        kept = sum(block.values.shape[2] for block in blocks)
        if kept < seq.start and (same := [o for o in others if sharing.same_prompt(seq, o)]):
            source = others[same[0]]
            if source.opening is not None:
                if seq.score_prompt:
                    seq.prompt_scores, seq.unscored = same[0].prompt_scores, 0
                self._fork(seq, source, seq.start).opening = source.opening
            return source.opening is not None

        shared = {other: sharing.shared_tokens(seq, other) for other in others if skips}
        ready = {other: min(count, others[other].slot.length) for other, count in shared.items()}
        most = max(ready.values(), default=0)
        if max(shared.values(), default=0) >= max(most, kept) + WORTH_SHARING:
            return False
        if most >= kept + WORTH_SHARING:
            self._fork(seq, others[max(ready, key=ready.__getitem__)], most)
            return True
        live = self._join(seq)
        if blocks:
            loads[seq], live.opening = blocks, blocks[-1].logits
        return True

    def _join(self, seq: Sequence) -> _Live:
        changes = [change.from_position(seq.offset) for change in seq.changes]
        slot = self._cache.join(seq.limit, changes, len(seq.ids) - seq.offset)
        self._live[seq] = _Live(slot, seq.offset)
        return self._live[seq]

    def _fork(self, seq: Sequence, source: _Live, length: int) -> _Live:
        self._live[seq] = _Live(self._cache.fork(source.slot, seq.limit))
        self._cache.trim(self._live[seq].slot, length)
        return self._live[seq]

    def _remember(self, seq: Sequence, live: _Live) -> None:
        worth = seq.start >= WORTH_SHARING and not (seq.changes or live.offset or seq.error)
        if self._prefixes and worth:
            read = partial(self._cache.read, live.slot)
            self._prefixes.keep(seq.ids[: live.slot.length], seq.start, live.opening, read)

    def _feed(self) -> list[Sequence]:
        seqs = self._turns()
        try:
            feeds = [self._next_feed(seq) for seq in seqs]
            outputs = self._cache.feed(feeds) if feeds else []
        except Exception as error:
            for seq in seqs:
                seq.error = error
            return seqs
        for seq, feed, output in zip(seqs, feeds, outputs, strict=True):
            try:
                self._take(seq, feed, output)
            except Exception as error:
                seq.error = error
        return seqs

    def _turns(self) -> list[Sequence]:
        """The rows to feed. Of those with a prompt to read: the oldest, then the shortest."""
        for seq, live in list(self._live.items()):
            if seq.offset != live.offset:  # it has slid, and every token has a new position
                self._cache.leave(live.slot)
                self._join(seq)
        if self._reading is None:
            return list(self._live)
        unread = {seq: len(seq.ids) - seq.offset - x.slot.length for seq, x in self._live.items()}
        readers = [seq for seq, count in unread.items() if count > 1]
        left = self._reading
        for seq in sorted(readers[1:], key=unread.__getitem__):
            left -= unread[seq]
            if left < 0:
                del unread[seq]
        return list(unread)

    def _next_feed(self, seq: Sequence) -> Feed:
        live = self._live[seq]
        slot, unread = live.slot, seq.ids[seq.offset + live.slot.length :]
        if len(unread) >= max(2, self._part + self._part // 2):
            return Feed(slot, unread[: self._part], self._part if seq.unscored else 0, seq.capture)
        if seq.unscored:
            return Feed(slot, unread, len(unread), seq.capture)
        if seq.finish_reason:
            return Feed(slot, unread, 0, seq.capture)
        if len(unread) == 1 and (drafter := self._drafter(seq, live)):
            draft = drafter.propose(seq.ids[seq.offset :] if seq.offset else seq.ids)
            return Feed(slot, unread + draft, 1 + len(draft), [*seq.capture, *drafter.capture])
        return Feed(slot, unread, 1, seq.capture)

    def _take(self, seq: Sequence, feed: Feed, output: Output) -> None:
        live, slot, logits = self._live[seq], feed.slot, output.logits
        before = slot.length - len(feed.tokens)
        if unscored := seq.unscored:
            seq.read_prompt_logits(logits[:unscored])
            logits = logits[unscored:]
        if len(logits) and len(seq.ids) == seq.start:
            live.opening = logits[0].copy()
        if len(logits) and not seq.finish_reason:
            seq.advance(logits, feed.tokens[len(feed.tokens) - len(logits) + 1 :])
        if len(logits) > 1:
            self._cache.trim(slot, len(seq.ids) - live.offset - 1)  # the guesses that were wrong
        kept = {name: x[: slot.length - before] for name, x in output.activations.items()}
        if seq.capture:
            seq.states.append(np.array([kept[name] for name in seq.capture]))
        if live.drafter:
            live.drafter.observe(kept, slot.length)

    def _drafter(self, seq: Sequence, live: _Live) -> Drafter | None:
        # Rows with drafts cannot share a pass, and a first token should come as early as it can.
        if not self._speculate or len(self._live) > 1 or seq.changes or not seq.pieces:
            return None
        if live.drafter is None:
            live.drafter = Drafter(self._backend, seq.guesser(), seq.limit)
        return live.drafter
