"""A sequence that has a slot: what it feeds next, and what it does with the result."""

from gptkit.base.arrays import Array
from gptkit.runtime.backends.protocol import MAX_TREE, Backend, Cache, Feed, Output, Slot
from gptkit.runtime.decoding.choices import Choices
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.runtime.decoding.speculation import draft_model
from gptkit.runtime.decoding.speculation.drafter import Drafter, Room
from gptkit.runtime.decoding.tree import Tree
from gptkit.runtime.hooks import check_hooks


class Running:
    def __init__(self, seq: Sequence, backend: Backend, cache: Cache, slot: Slot) -> None:
        self.seq, self.slot = seq, slot
        self.offset = seq.offset  # as it was when the slot was begun
        self.opening: Array | None = None  # the logits that followed the prompt
        self._backend, self._cache = backend, cache
        self._tree: Tree | None = None  # what is being fed, if it is more than the text
        self._state: Array | None = None  # from which the last token was chosen
        self._drafter: Drafter | None = None
        self._draft_model: draft_model.DraftModel | None = None

    @property
    def unread(self) -> int:
        return len(self.seq.ids) - self.offset - self.slot.length

    @property
    def reads_choices(self) -> bool:
        return self.seq.choices is not None and self.unread <= 0

    @property
    def may_feed_choices(self) -> bool:
        """In its next pass, alone or after the end of its prompt."""
        return self.reads_choices or bool(self.seq.choices and self.seq.choices.reads_all)

    @property
    def reads_opening(self) -> bool:
        """Whether it has the logits that follow its prompt, or will. One that resumed does not."""
        return self.opening is not None or len(self.seq.ids) == self.seq.start

    def next_feed(self, chunk: int, room: Room | None) -> Feed:
        """A `chunk` of the prompt or the rest of it; or the last token, with guesses in `room`."""
        if self.reads_choices:
            return self._feed_choices()
        seq, slot, self._tree = self.seq, self.slot, None
        unread = seq.ids[self.offset + slot.length :]
        if len(unread) >= max(2, chunk + chunk // 2):  # a short last chunk is not worth a pass
            return Feed(slot, unread[:chunk], chunk if seq.unscored else 0, seq.capture)
        if seq.unscored:
            return Feed(slot, unread, len(unread), seq.capture)
        if seq.finish_reason:  # only its activations are still due
            return Feed(slot, unread, 0, seq.capture)
        if len(seq.ids) == seq.start:  # others may take over these logits, so they are whole
            tree = self._tree = self._first_choices()
            if tree:
                return Feed(slot, unread + tree.tokens, 1 + len(tree), parents=tree.parents)
            return Feed(slot, unread, 1, seq.capture)
        if len(unread) == 1 and room and not (seq.changes or seq.captured.has_maps):
            tree = self._tree = self._draft(room)
            return Feed(slot, tree.tokens, len(tree), seq.capture, tree.parents, seq.top)
        return Feed(slot, unread, 1, seq.capture, top=seq.top)

    def take(self, feed: Feed, output: Output) -> None:
        check_hooks(self.seq.changes)
        start = self.slot.length - len(feed.tokens)
        found = output.activations
        if self._tree is None:
            self._take_text(output)
        elif self.seq.choices:
            self._take_choices(self._tree, output)
        else:
            kept = self._take_draft(self._tree, output)
            self._cache.keep(self.slot, start, kept)
            found = {name: values[kept] for name, values in found.items()}
        if feed.capture:
            self.seq.captured.add(found, self.slot.length - start)

    def _feed_choices(self) -> Feed:
        """The next tree. One choice may be longer than any tree, and is then fed in parts."""
        seq, fed = self.seq, -self.unread
        assert seq.choices
        if self._tree is None or not fed:
            self._tree = self._next_tree(seq.choices)
        tokens = self._tree.tokens[fed : fed + MAX_TREE]
        parents = self._tree.parents if len(self._tree) <= MAX_TREE else ()
        return Feed(self.slot, tokens, len(tokens), parents=parents)

    def _first_choices(self) -> Tree | None:
        """Where every choice is needed, the first tree shares the prompt's last pass."""
        choices = self.seq.choices
        tree = self._next_tree(choices) if choices and choices.reads_all else None
        return tree if tree and len(tree) <= MAX_TREE else None

    def _next_tree(self, choices: Choices) -> Tree:
        """A search often ends after one chain, so it branches only where that costs nothing."""
        branching = self._backend.takes_trees if choices.reads_all else self._backend.ragged
        return choices.next_tree(branching and not self.seq.changes)  # an edit takes a chain

    def _take_choices(self, tree: Tree, output: Output) -> None:
        fed, logits = -self.unread, output.logits
        if fed == len(tree):
            self._cache.trim(self.slot, self.slot.length - fed)
        if len(logits) > fed:  # the first row follows the prompt
            self._take_text(Output(logits[:1], {}))
            logits = logits[1:]
        self.seq.read_choices(tree, fed - len(logits), logits)

    def _take_text(self, output: Output) -> None:
        seq, logits = self.seq, output.logits
        scored = min(seq.unscored, len(logits))
        seq.read_prompt_logits(logits[:scored])
        if len(logits) > scored:
            if len(seq.ids) == seq.start:
                self.opening = logits[-1].copy()
            if not seq.finish_reason:
                self._advance(output, -1)

    def _take_draft(self, tree: Tree, output: Output) -> list[int]:
        """Choose tokens for as long as the draft foresaw them. Returns the nodes that were right.

        A draft decides only which rows of logits are valid, never which token is chosen.
        """
        seq, path = self.seq, [0]
        while True:
            self._advance(output, path[-1])
            child = None if seq.finish_reason else tree.child(path[-1], seq.ids[-1])
            if child is None or seq.is_behind():
                return path
            path.append(child)

    def _advance(self, output: Output, row: int) -> None:
        shortlist = None if output.shortlist is None else output.shortlist[row]
        self.seq.advance(output.logits[row], shortlist)
        self._state = None if output.states is None else output.states[row]

    def _draft(self, room: Room) -> Tree:
        seq, twin = self.seq, self._backend.draft_model
        left = seq.limit - self.slot.length - 1
        depth = left - 1  # the pass itself adds a token
        if twin and not self._draft_model and draft_model.repays(self.slot.length, left):
            self._draft_model = draft_model.DraftModel(twin, seq.guesser(), self.offset, seq.limit)
        if self._draft_model:
            return self._draft_model.draft(seq.ids, depth)
        self._drafter = self._drafter or Drafter(self._cache, seq.sampler)
        return self._drafter.draft(seq.ids, self._state, depth, room)
