"""Set pairs aside to test a circuit on, with no near copy among those that find it.

Two pairs are alike if one's clean prompt has the words of either prompt of the other, in any order.
That covers a repeat, a mirror and an exchange of two names. A shared corrupted prompt does not make
them alike, since one baseline may serve a whole task.
"""

import re
from collections import Counter

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gptkit.analysis.task import EncodedTask
from gptkit.base.arrays import Array

Wording = tuple[str, ...]


def families(task: EncodedTask) -> Array:
    """[pairs]: a number from 0 that pairs share if they are alike, directly or through others."""
    clean, corrupted = _wordings(task)
    first_with = {words: n for n, words in reversed(list(enumerate(clean)))}
    links = [
        (n, first_with[words])
        for side in (clean, corrupted)
        for n, words in enumerate(side)
        if words in first_with
    ]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), shape=(len(task), len(task)))
    numbers: Array = connected_components(graph, directed=False)[1]
    return numbers


def hold_out(task: EncodedTask, share: float) -> list[int]:
    """The pairs of whole families, up to that `share` of all. The draw is the same each time."""
    family = families(task)
    sizes, chosen = Counter(family.tolist()), []
    wanted = max(1, round(share * len(task))) if share else 0
    room = min(wanted, len(task) - 1)  # one pair must be left to find the circuit
    for number in np.random.default_rng(0).permutation(len(sizes)):
        if sizes[number] <= room:
            chosen.append(number)
            room -= sizes[number]
    return np.flatnonzero(np.isin(family, chosen)).tolist()


def count_alike(test: EncodedTask, task: EncodedTask) -> int:
    """How many pairs of `test` are like one of `task`."""
    clean, corrupted = map(set, _wordings(task))
    return sum(
        own in clean or own in corrupted or twin in clean
        for own, twin in zip(*_wordings(test), strict=True)
    )


def _wordings(task: EncodedTask) -> list[list[Wording]]:
    """Of the clean prompts, and of the corrupted ones."""
    model = task.model

    def wording(ids: list[int]) -> Wording:
        text = model.decode([token for token in ids if token != model.bundle.start_token])
        return tuple(sorted(re.findall(r"\w+", text.casefold()))) or (text,)

    return [list(map(wording, side)) for side in (task.clean, task.corrupted)]
