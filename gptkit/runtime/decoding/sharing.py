"""Which part of a prompt another row has read, or is about to."""

import numpy as np

from gptkit.runtime.decoding.prefix_cache import WORTH_SHARING
from gptkit.runtime.decoding.sequence import Sequence


def is_plain(seq: Sequence) -> bool:
    """Whether its keys and values follow from its tokens alone."""
    return not seq.changes and not seq.offset


def may_skip(seq: Sequence) -> bool:
    """Whether it can start from what was read for any other plain row."""
    wants_each_token = seq.capture or seq.score_prompt
    return is_plain(seq) and not wants_each_token and seq.start >= WORTH_SHARING


def same_prompt(seq: Sequence, other: Sequence) -> bool:
    """Whether reading the prompt of `other` gives all that `row` needs of its own."""
    if seq.start != other.start or seq.ids != other.ids[: other.start]:
        return False
    same_edits = seq.options.edits is other.options.edits or not (seq.changes or other.changes)
    same_scores = other.score_prompt and seq.options.logprobs == other.options.logprobs
    whole = not (seq.capture or seq.offset or other.offset)
    return whole and same_edits and (same_scores or not seq.score_prompt)


def shared_tokens(seq: Sequence, other: Sequence) -> int:
    """How many of its first tokens `other` has too. The last must be read, for its logits."""
    if not is_plain(other) or seq.ids[:WORTH_SHARING] != other.ids[:WORTH_SHARING]:
        return 0
    count = min(seq.start - 1, len(other.ids))
    differ = np.flatnonzero(np.not_equal(seq.ids[:count], other.ids[:count]))
    return int(differ[0]) if len(differ) else count
