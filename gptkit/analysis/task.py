"""A task: prompts, perhaps each with a corrupted version, and the tokens to compare after each."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gptkit.analysis import cost
from gptkit.analysis.answers import HOW_TO_WRITE_A_SET, Answers, TokenSet, as_typed, read_tokens
from gptkit.analysis.labels import shorten, token_label, token_labels
from gptkit.analysis.origin import ModelLike, Origin, inputs_of
from gptkit.analysis.pairs import (
    MAX_PROMPTS,
    USUAL_COLUMNS,
    UTF8,
    Data,
    PairColumns,
    PairTable,
    is_path,
    read_pairs,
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

Texts = str | Iterable[str] | None

MAX_SET_TOKENS = 5_000_000  # in the answers and foils of all the prompts
_IN_MEMORY = "YOUR-PAIRS.csv"  # in a command, for a table that has no file
_SAMPLE = 100  # prompts, from which the cost of too many is estimated
_LIKE_A_FOIL = re.compile("foil|incorrect|wrong|distract|false", re.IGNORECASE)


class Work(NamedTuple):
    """What a study does for one prompt."""

    tokens: float  # that go through the whole model
    readings: float  # of the metric


@dataclass(frozen=True)
class Asked:
    """A task as it was given. `corrupted` is empty, or has a text for each clean one."""

    clean: list[str]
    corrupted: list[str]
    answers: list[str | None]
    foils: list[str | None]
    table: PairTable  # empty if there was none
    options: dict[str, Any]  # of the command that gives it again

    @classmethod
    def of(
        cls,
        clean: Texts,
        corrupted: Texts,
        answer: Answers,
        foil: Answers,
        pairs: Data,
        encoding: str,
        columns: PairColumns = USUAL_COLUMNS,
    ) -> "Asked":
        """A single answer or foil holds for all the prompts, and overrides a column of `pairs`."""
        if (clean is None) == (pairs is None) or (clean is None and corrupted is not None):
            raise GptkitError("Give the prompts, or a table of them with --pairs, but not both.")
        if pairs is None and columns != USUAL_COLUMNS:
            raise GptkitError("Only a table has columns to name. Give one with --pairs.")
        table = PairTable() if pairs is None else read_pairs(pairs, encoding, columns)
        prompts = {"clean": clean, "corrupted": corrupted}
        lists = {name: listed(name, texts) for name, texts in prompts.items() if texts is not None}
        for role, given in {"answer": answer, "foil": foil}.items():
            if given is not None:
                each = [given] if isinstance(given, Set) else listed(role, given)
                lists[role] = [as_typed(role, tokens) for tokens in each]
        options: dict[str, Any] = {name: lists.get(name) for name in ("answer", "foil")}
        options["pairs"] = pairs if pairs is None or is_path(pairs) else _IN_MEMORY
        options |= {f"{role}_column": name for role, name in columns._asdict().items()}
        options["encoding"] = None if encoding == UTF8 else encoding
        lists = table.cells | lists
        count = len(lists["clean"])
        for name in ("answer", "foil"):
            texts = lists.get(name, [None])
            lists[name] = texts * count if len(texts) == 1 else texts
        for name, texts in lists.items():
            if len(texts) != count:
                sets = "" if name == "corrupted" else f" {HOW_TO_WRITE_A_SET}"
                raise GptkitError(
                    f"The clean prompts number {count:,}, and `{name}` has {len(texts):,}. "
                    f"Give one for each prompt.{sets}"
                )
        changed = lists.get("corrupted", [])
        return cls(lists["clean"], changed, lists["answer"], lists["foil"], table, options)

    def for_test(self, pairs: Data, encoding: str, columns: PairColumns) -> "Asked":
        """The same task on another table.

        An answer or foil that was given for all prompts serves where that table has no column for
        it, and replaces the column if it did so in the first table.
        """
        test = Asked.of(None, None, None, None, pairs, encoding, columns)
        for role, side in (("answer", test.answers), ("foil", test.foils)):
            given = self.options[role] or ()
            if len(given) > 1 and role not in test.table.cells:
                raise GptkitError(f"Each pair was given its own {role}, so these need a column.")
            if len(given) == 1 and (role not in test.table.cells or role in self.table.cells):
                side[:] = given * len(side)
                test.options[role] = given
        return test

    def check_corrupted(self, study: str) -> None:
        if not self.corrupted:
            raise GptkitError(
                f"{study} needs a corrupted prompt for each clean one: the same, but for a word "
                "that changes the answer. In a table, their column is `corrupted`, or the "
                "one that --corrupted-column names."
            )

    def check_unused_columns(self) -> None:
        """Refuse to fall back on the likeliest tokens where a table may hold the intended ones."""
        unused = self.table.unused
        suspects = {"answer": unused, "foil": tuple(filter(_LIKE_A_FOIL.search, map(str, unused)))}
        for role, names in suspects.items():
            if names and role not in self.table.cells and self.options[role] is None:
                raise GptkitError(
                    f"The table has no column `{role}`, and these would go unused: "
                    f"{', '.join(f'{name!r:.60}' for name in names[:10])}. Name the right ones "
                    "with --answer-column and --foil-column. For the likeliest tokens, add an "
                    f"empty column `{role}`."
                )

    def with_test(self, test: "Asked") -> "Asked":
        """With the options and files of its test pairs too, for `provenance`."""
        options = {name: value for name, value in test.options.items() if name.endswith("_column")}
        path = test.options["pairs"]
        options["test_pairs"] = "YOUR-TEST-PAIRS.csv" if path == _IN_MEMORY else path
        table = replace(self.table, files=self.table.files + test.table.files)
        return replace(self, table=table, options=self.options | options)

    def provenance(self, study: str, given: ModelLike, model: Model, **options: object) -> Any:
        """A result's `origin` and `inputs`."""
        texts = self.clean
        # The command reads several texts as pairs, so each needs a partner even in an ablation.
        if self.corrupted or (study == "patch" and len(texts) > 1):
            texts = list(chain.from_iterable(zip(texts, self.corrupted or texts, strict=True)))
        texts = [] if self.table.cells else texts
        origin = Origin.of(study, given, model, texts, **self.options, **options)
        return {"origin": origin, "inputs": inputs_of(*self.table.files)}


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


def listed(name: str, texts: str | Iterable[object]) -> list[Any]:
    """One text or several, as a list."""
    found = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    if not found:
        raise GptkitError(f"The list for `{name}` is empty.")
    return found


@contextmanager
def numbered(asked: Asked, n: int) -> Iterator[None]:
    """Say which of several prompts an error is about."""
    try:
        yield
    except GptkitError as error:
        if len(asked.clean) == 1:
            raise
        raise GptkitError(f"{'Pair' if asked.corrupted else 'Prompt'} {n + 1}: {error}") from None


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
