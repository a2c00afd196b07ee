"""A task in token ids: prompts, any corrupted versions, and the tokens to compare after them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gptkit.analysis import cost
from gptkit.analysis.answers import TokenSet, read_tokens
from gptkit.analysis.asked import Asked, numbered
from gptkit.analysis.labels import shorten, token_label, token_labels
from gptkit.analysis.pairs import (
    MAX_PROMPTS,
)
from gptkit.analysis.prompt import labels_in_text, text_ids
from gptkit.analysis.weights import unembedding
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.datasets.table import count_unseen, unseen_notes
from gptkit.runtime.forward import read_prompts
from gptkit.runtime.logits import check_finite
from gptkit.runtime.metric import LogitDifference, Metric, ProbabilityDifference
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import MAX_PROMPT_CHARS

MAX_SET_TOKENS = 5_000_000  # in the answers and foils of all the prompts
_SAMPLE = 100  # prompts, from which the cost of too many is estimated


class Work(NamedTuple):
    """What a study does for one prompt."""

    tokens: float  # that go through the whole model
    readings: float  # of the metric


@dataclass(frozen=True, eq=False)
class EncodedTask:
    """Token ids. A pair's two prompts are of one length, and differ."""

    model: Model
    clean: list[list[int]]
    corrupted: list[list[int]]  # empty if there are none
    answers: list[TokenSet]
    foils: list[TokenSet]
    of_sets: bool  # whether any of those was given as a set
    flops: float  # what the study will cost
    notes: tuple[str, ...] = ()  # on how the prompts and tokens were typed

    def __len__(self) -> int:
        return len(self.clean)

    def take(self, pairs: Sequence[int]) -> "EncodedTask":
        """The task of only those pairs."""
        sides = ("clean", "corrupted", "answers", "foils")
        taken: dict[str, Any] = {side: [getattr(self, side)[n] for n in pairs] for side in sides}
        return replace(self, **taken)

    @cached_property
    def metric(self) -> Metric:
        matrix = self.model.bundle.weights()[self.model.config.unembedding]
        answers, foils = ([tokens.ids for tokens in side] for side in (self.answers, self.foils))
        return (ProbabilityDifference if self.of_sets else LogitDifference)(matrix, answers, foils)

    @property
    def caption(self) -> str:
        """For a figure's title."""
        if len(self) > 1:
            return f"{len(self):,} {'pairs' if self.corrupted else 'prompts'}"
        return " over ".join(shorten(label) for label in self._first_labels)

    @property
    def _first_labels(self) -> tuple[str, str]:
        return self.answers[0].label(self.model), self.foils[0].label(self.model)

    def first(self, n: int) -> int:
        """The first position at which a pair's prompts differ."""
        return _first_difference(self.clean[n], self.corrupted[n])

    def tokens(self, n: int) -> list[str]:
        """A label for each position of a prompt: `␣Mary→␣John` where a pair's prompts differ."""
        new, old = (
            labels_in_text(self.model.tokenizer, side[n])
            for side in (self.clean, self.corrupted or self.clean)
        )
        return [a if a == b else f"{b}→{a}" for a, b in zip(new, old, strict=True)]

    def numbers(self) -> dict[str, Any]:
        """What a result's JSON says of its task. A set of tokens is a list."""

        @cache
        def labels(tokens: TokenSet) -> str | list[str]:
            found = token_labels(self.model.tokenizer, tokens.ids)
            return found if self.of_sets else found[0]

        return {
            "metric": self.metric.name,
            "clean_ids": self.clean,
            **({"corrupted_ids": self.corrupted} if self.corrupted else {}),
            "answers": list(map(labels, self.answers)),
            "foils": list(map(labels, self.foils)),
        }

    def summary(self, clean: Array, corrupted: Array | None = None) -> str:
        """A sentence on the metric [prompts] after the prompts as they are."""
        many, quantity = len(self) > 1, self.metric.quantity
        subject = f"The answer's {quantity} less the foil's"
        if not many:
            subject = "The {} of {} less that of {}".format(quantity, *self._first_labels)

        def figure(values: Array) -> str:
            return f"{values.mean():+z.3f}" + (f" (SD {values.std(ddof=1):.3f})" if many else "")

        prompts = f"{len(self):,} clean prompts" if many else "clean prompt"
        if corrupted is None:
            return f"{subject} is {figure(clean)} after the {prompts.replace('clean ', '')}."
        return (
            f"{subject} is {figure(clean)} after the {prompts}, "
            f"and {figure(corrupted)} after the corrupted one{'s' * many}."
        )

    def check_gap(self, clean: Array, corrupted: Array | None) -> None:
        """Refuse values of the metric [prompts] that leave no effect to take shares of."""
        gap = float((clean if corrupted is None else clean - corrupted).mean())
        check_finite(gap)
        if abs(gap) < self.metric.least_gap:
            raise GptkitError(
                f"{self.summary(clean, corrupted)} There is nothing to "
                f"{'lose' if corrupted is None else 'recover'}: change the prompts or tokens."
            )

    def cautions(self, clean: Array, corrupted: Array | None) -> list[str]:
        """Notes for a study that gives shares of the effect, from the metric [prompts]."""
        effects = clean if corrupted is None else clean - corrupted
        deviation = spread(effects)
        if deviation is None or abs(effects.mean()) > 2 * deviation / np.sqrt(len(self)):
            return list(self.notes)
        return [
            f"The mean effect, {effects.mean():+z.3f}, is within two standard errors of zero. The "
            "model may not do this task, and then shares of that effect mean little.",
            *self.notes,
        ]


def encode_task(
    model: Model, asked: Asked, study: str, max_tokens: int, work: Callable[[int, int], Work]
) -> EncodedTask:
    """Encode the prompts and tokens, and refuse a task that is unsound or too costly.

    `work(length, first)` is for a prompt of that length, which differs from the corrupted one from
    position `first` on.
    """
    asked.check_unused_columns()
    unembedding(model)  # refuses a bundle that is not fp32
    count, limit = len(asked.clean), min(max_tokens, model.config.n_positions)
    a_token = cost.token_flops(model.config)
    clean, corrupted, works = [], [], []
    for n in range(count if count <= MAX_PROMPTS else _SAMPLE):
        with numbered(asked, n):
            texts = [asked.clean[n], *asked.corrupted[n : n + 1]]
            rows = [text_ids(model, text, MAX_PROMPT_CHARS, study) for text in texts]
            if (length := max(map(len, rows))) > limit:
                raise GptkitError(
                    f"The text has {length:,} tokens, and {study} takes {limit:,} tokens. It could "
                    f"cost {cost.describe(a_token * work(length, 0).tokens)}. Shorten it."
                )
            works.append(work(length, _first_difference(*rows) if rows[1:] else 0))
        clean.append(rows[0])
        corrupted += rows[1:]
    flops = a_token * sum(one.tokens for one in works)
    if count > MAX_PROMPTS:
        raise GptkitError(
            f"There are over {MAX_PROMPTS:,} prompts, which is the most that {study} takes. They "
            f"would cost no less than {cost.describe(flops / _SAMPLE * count)}. Use a sample."
        )
    given_answers, given_foils = _read_answers(model, asked)
    of_sets = any(tokens and tokens.is_set for tokens in given_answers + given_foils)
    if of_sets:  # a probability needs every logit
        a_reading = 2 * model.config.vocab_size * model.config.n_embd
        flops += a_reading * sum(one.readings for one in works)
    if count > 1:  # one prompt is bounded by its length
        cost.check_cost(flops, f"These {count:,} prompts", "Use fewer or shorter ones.")

    answers = _or_likeliest(model, given_answers, clean)
    others = answers if of_sets or not corrupted else ()
    foils = _or_likeliest(model, given_foils, corrupted or clean, others)
    for n, (answer, foil) in enumerate(zip(answers, foils, strict=True)):
        with numbered(asked, n):
            _check_apart(model, answer, foil)
    task = EncodedTask(model, clean, corrupted, answers, foils, of_sets, flops)
    unseen = unseen_notes(count_unseen(asked.clean + asked.corrupted))
    for note in unseen:
        log.warning("%s", note)  # now too, since the result may be an hour away
    return replace(task, notes=(*unseen, *_missing_space(task, given_answers, given_foils)))


def _read_answers(model: Model, asked: Asked) -> list[list[TokenSet | None]]:
    """The answers, and the foils. None asks for the default."""
    read = lru_cache(maxsize=None, typed=True)(partial(read_tokens, model))
    sides: list[list[TokenSet | None]] = [[], []]
    size = 0
    for n, texts in enumerate(zip(asked.answers, asked.foils, strict=True)):
        for side, role, text in zip(sides, ("answer", "foil"), texts, strict=True):
            with numbered(asked, n):
                tokens = None if text is None else read(role, text)
            side.append(tokens)
            size += len(tokens.ids) if tokens else 0
        if size > MAX_SET_TOKENS:
            raise GptkitError(
                f"The sets of the first {n + 1:,} prompts hold {size:,} tokens, and the limit is "
                f"{MAX_SET_TOKENS:,} in all. Use fewer prompts or smaller sets."
            )
    return sides


def _check_apart(model: Model, answer: TokenSet, foil: TokenSet) -> None:
    if not (shared := set(answer.ids).intersection(foil.ids)):
        return
    label = token_label(model.tokenizer, min(shared))
    if answer.is_set or foil.is_set:
        raise GptkitError(f"The answer and the foil both hold {label}. Take it out of one.")
    raise GptkitError(
        f"The answer and the foil are both {label}: by default, each is its prompt's likeliest "
        "next token. Name two different tokens with --answer and --foil."
    )


def _missing_space(task: EncodedTask, *given: list[TokenSet | None]) -> list[str]:
    """A note if a word that was `given` seems to lack its space, which makes it another token."""
    tokenizer = task.model.tokenizer
    for ids, *typed in zip(task.clean, *given, strict=True):
        if not tokenizer.decode(ids[-1:])[-1:].isalpha():
            continue
        for token in (tokens.ids[0] for tokens in typed if tokens):
            word = tokenizer.token_bytes(token).decode(errors="replace")
            is_word = word.isalpha() and len(word) > 1
            if is_word and len(tokenizer.encode_continuation(f" {word}")) == 1:
                label = token_label(tokenizer, token)
                return [
                    f"{label} has no space before it, so it continues the prompt's last word. "
                    f"As a word of its own it is ␣{label}."
                ]
    return []


def _first_difference(clean: Sequence[int], corrupted: Sequence[int]) -> int:
    if len(clean) != len(corrupted):
        raise GptkitError(
            f"The clean prompt has {len(clean)} tokens and the corrupted one {len(corrupted)}, so "
            "their positions do not match. Swap words for others of as many tokens: "
            "`gptkit analyze tokens` shows them."
        )
    if clean == corrupted:
        raise GptkitError("The two prompts are the same. Change a word of the corrupted one.")
    return int(np.argmax(np.not_equal(clean, corrupted)))


def spread(values: Array) -> Array | None:
    """The standard deviation over the first axis, which is the prompts. One has none."""
    return values.std(0, ddof=1) if len(values) > 1 else None


def spreads(**values: Array) -> dict[str, Any] | None:
    """The `spread` of each, for JSON."""
    found = {name: spread(own) for name, own in values.items()}
    return {name: own.tolist() for name, own in found.items() if own is not None} or None


def _or_likeliest(
    model: Model,
    given: list[TokenSet | None],
    prompts: list[list[int]],
    excluded: Sequence[TokenSet] = (),
) -> list[TokenSet]:
    """`given`, with each None replaced by the likeliest token that is not `excluded`."""
    missing = [n for n, tokens in enumerate(given) if tokens is None]
    likeliest = {}
    for row, output in read_prompts(model.backend, [prompts[n] for n in missing], logits=1):
        n, logits = missing[row], output.logits[-1, : model.tokenizer.size].copy()
        if excluded:
            logits[list(excluded[n].ids)] = -np.inf
        likeliest[n] = TokenSet((int(logits.argmax()),))
    return [tokens or likeliest[n] for n, tokens in enumerate(given)]
