"""Circuit discovery: the few edges of the model that carry a task."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from gptkit.analysis import cost, held_out
from gptkit.analysis.answers import Answers
from gptkit.analysis.asked import Asked, Texts
from gptkit.analysis.measure.edge_scores import Scores, score_edges
from gptkit.analysis.measure.edges import Edge, EdgeGraph
from gptkit.analysis.measure.faithfulness import Faithfulness, faithfulness
from gptkit.analysis.measure.recording import Network
from gptkit.analysis.origin import ModelLike, as_model
from gptkit.analysis.pairs import USUAL_COLUMNS, UTF8, Data, PairColumns
from gptkit.analysis.studies.circuit_result import Circuit, strongest_heads
from gptkit.analysis.task import EncodedTask, Work, encode_task
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int, check_number
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError

MAX_TOKENS, MAX_STEPS = 128, 100
FIRST_STEPS = 5
ENOUGH = 0.8  # of the effect, for a circuit whose size is not given
HELD_OUT, LEAST_TO_HOLD_OUT = 0.25, 16  # by default: this share, of at least so many pairs
_HEADS_NOTED = 12
_ROUGH = 0.5  # of the effect, as the error of the scores
_UNTESTED = (
    f" To test it on others, give --test-pairs, or {LEAST_TO_HOLD_OUT} pairs or more that do not "
    "repeat each other's prompts."
)


class _Check(NamedTuple):
    caption: str  # which pairs these are
    task: EncodedTask
    measured: Faithfulness


def circuit(
    clean: Texts = None,
    corrupted: Texts = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    answer: Answers = None,
    foil: Answers = None,
    pairs: Data = None,
    clean_column: str | None = None,
    corrupted_column: str | None = None,
    answer_column: str | None = None,
    foil_column: str | None = None,
    encoding: str = UTF8,
    test_pairs: Data = None,
    hold_out: float | None = None,
    edges: int | None = None,
    steps: int | None = None,
) -> Circuit:
    """Score every edge with gradients at `steps` points, and check the strongest by patching.

    By default the steps are 5, and double while the scores miss the pairs' effects by over half.

    The prompts and tokens are as for `patch`. The circuit has `edges` edges: by default, the
    fewest of 10, 20, 50, 100 and so on that keep 80% of the effect.

    It is then tested on `test_pairs`, a table like `pairs`, or else on a share of the pairs that
    took no part in finding it: `hold_out`, which by default is a quarter of 16 pairs or more.
    """
    first_steps = FIRST_STEPS if steps is None else check_int("steps", steps, 1, MAX_STEPS)
    if hold_out is not None:
        check_number("hold_out", hold_out, 0, 0.9)
        if test_pairs is not None:
            raise GptkitError("Give --test-pairs or --hold-out, but not both.")
    columns = PairColumns(clean_column, corrupted_column, answer_column, foil_column)
    # Named columns may be those of the test pairs alone.
    own_columns = USUAL_COLUMNS if pairs is None and test_pairs is not None else columns
    asked = Asked.of(clean, corrupted, answer, foil, pairs, encoding, own_columns)
    asked.check_corrupted("A circuit")
    with _in_the_test_pairs():
        asked_of_test = (
            None if test_pairs is None else asked.for_test(test_pairs, encoding, columns)
        )
    loaded = as_model(model)
    graph = EdgeGraph(loaded.config)
    total = int(graph.exists.sum())
    chosen = [] if edges is None else [check_int("edges", edges, 1, total)]
    ladder = (digit * 10**power for power in range(1, len(str(total))) for digit in (1, 2, 5))
    sizes = sorted({0, *(size for size in ladder if size < total), *chosen, total})

    work = partial(_work, first_steps, len(sizes))
    task = encode_task(loaded, asked, "a circuit", MAX_TOKENS, work)
    flops = task.flops
    if asked_of_test is None:
        places = _to_hold_out(task, hold_out)
        test = task.take(places) if places else None
        task = task.take(sorted(set(range(len(task))).difference(places)))
    else:
        places, test = [], _encode_test(task, asked_of_test, len(sizes))
        asked, flops = asked.with_test(asked_of_test), flops + test.flops

    network = Network.of(loaded).ungrouped()
    scores = score_edges(network, graph, task, first_steps)
    while steps is None and scores.error > _ROUGH and _affords(2 * scores.steps, flops):
        scores = score_edges(network, graph, task, 2 * scores.steps)
    effect = float((scores.clean - scores.corrupted).mean())
    order = np.argsort(np.where(graph.exists, -np.abs(scores.edges), 1), axis=None, kind="stable")
    ranks = np.argsort(order).reshape(graph.exists.shape)
    found = faithfulness(network, graph, task, ranks, sizes)
    size = chosen[0] if chosen else sizes[int(np.argmax(found.kept >= ENOUGH))]

    by_head = graph.of_heads(scores.senders) / effect
    checks = [_Check(_finders(len(task)), task, found)]
    if test is not None:
        with _in_the_test_pairs():
            tested = faithfulness(network, graph, test, ranks, sizes)
        checks.insert(0, _Check(_test_caption(test, task), test, tested))
    options = {"edges": edges, "steps": steps}
    source = asked.provenance("circuit", model, loaded, hold_out=hold_out, **options)
    return Circuit(
        **source,
        notes=_notes(checks, sizes, size, by_head.mean(0)) + _on_steps(scores),
        edges=[_edge(graph, scores, effect, flat) for flat in order[:size]],
        sizes=sizes,
        steps=scores.steps,
        head_scores_by_pair=by_head,
        metric=task.metric.name,
        held_out=places,
        _checks={check.caption: check.measured for check in checks},
        _task=task.numbers() | {"test": None if test is None else test.numbers()},
        _caption=f"found on {task.caption}" if len(task) > 1 else task.caption,
    )


def _work(steps: int, sizes: int, length: int, first: int) -> Work:
    """Passes that handle edges start at the first difference, and cost about two plain ones."""
    tokens = (3 + steps) * length + 2 * (steps + sizes) * (length - first)
    return Work(tokens, 2 + 2 * steps + sizes)


def _affords(steps: int, flops: float) -> bool:
    """`flops` is the study's cost with the first steps. Those tried add up to under 2 * `steps`."""
    return steps <= MAX_STEPS and flops * 2 * steps / FIRST_STEPS <= cost.MAX_FLOPS


def _to_hold_out(task: EncodedTask, share: float | None) -> list[int]:
    if share is None:
        return held_out.hold_out(task, HELD_OUT) if len(task) >= LEAST_TO_HOLD_OUT else []
    places = held_out.hold_out(task, share)
    if share and not places:
        raise GptkitError(
            f"No pairs can be held out: {share:.0%} of {len(task):,} is too few to take a pair "
            "with all that repeat or mirror it. Give more pairs, a larger share, or --test-pairs."
        )
    return places


def _encode_test(task: EncodedTask, asked: Asked, sizes: int) -> EncodedTask:
    with _in_the_test_pairs():
        asked.check_corrupted("A circuit")
        test = encode_task(task.model, asked, "a circuit", MAX_TOKENS, partial(_work, 0, sizes))
    if test.of_sets != task.of_sets:
        raise GptkitError(
            f"The pairs measure a {task.metric.name}, and the test pairs a {test.metric.name}. "
            "Give sets of tokens in both, or in neither."
        )
    cost.check_cost(task.flops + test.flops, "The pairs and the test pairs", "Use fewer.")
    return test


@contextmanager
def _in_the_test_pairs() -> Iterator[None]:
    try:
        yield
    except GptkitError as error:
        raise GptkitError(f"In the test pairs: {error}") from None


def _notes(checks: list[_Check], sizes: list[int], size: int, heads: Array) -> tuple[str, ...]:
    *tests, (_, task, found) = checks
    shares = (
        f"{check.measured.describe(sizes.index(size))} on {check.caption}" for check in checks
    )
    strongest = ", ".join(f"{n}.{head}" for n, head in strongest_heads(heads)[:_HEADS_NOTED])
    notes = [
        task.summary(found.clean, found.corrupted),
        f"The circuit is the strongest {size:,} of {sizes[-1]:,} edges. Of the effect, it keeps "
        f"{', and '.join(shares)}." + _UNTESTED * (not tests),
        f"The strongest heads are {strongest}.",
        *task.cautions(found.clean, found.corrupted),
    ]
    for _, test, tested in tests:
        cautions = test.cautions(tested.clean, tested.corrupted)
        notes += [f"In the test pairs: {note}" for note in cautions if note not in task.notes]
    return tuple(notes)


def _on_steps(scores: Scores) -> tuple[str, ...]:
    note = (
        f"The scores are rough: they miss a pair's effect by {scores.error:.0%} on average. More "
        "--steps refine them. The share that is kept is measured, not estimated."
    )
    return (note,) if scores.error > _ROUGH else ()


def _finders(count: int) -> str:
    return f"the {count:,} pairs that found it" if count > 1 else "the pair that found it"


def _test_caption(test: EncodedTask, task: EncodedTask) -> str:
    """Pairs are called held out only if none of them is like one that found the circuit."""
    pairs = "pairs" if len(test) > 1 else "pair"
    if alike := held_out.count_alike(test, task):
        return f"{len(test):,} test {pairs} ({alike:,} not new)"
    return f"{len(test):,} held-out {pairs}"


def _edge(graph: EdgeGraph, scores: Scores, effect: float, flat: int) -> Edge:
    at = receiver, sender = divmod(int(flat), len(graph.senders))
    deviation = None if scores.spread is None else float(scores.spread[at] / abs(effect))
    score = float(scores.edges[at] / effect)
    return Edge(graph.senders[sender], *graph.receivers[receiver], score, deviation)
