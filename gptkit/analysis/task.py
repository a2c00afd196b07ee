"""A task: prompts, perhaps each with a corrupted twin, and the two tokens to compare after each."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from gptkit.analysis import cost
from gptkit.analysis.labels import shorten, token_label, token_labels
from gptkit.analysis.origin import ModelLike, Origin, inputs_of
from gptkit.analysis.pairs import (
    MAX_PROMPTS,
    USUAL_COLUMNS,
    UTF8,
    Data,
    PairColumns,
    PairTable,
    TokenId,
    is_path,
    read_pairs,
)
from gptkit.analysis.prompt import labels_in_text, one_token, text_ids
from gptkit.analysis.weights import unembedding
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.datasets.table import count_unseen, unseen_notes
from gptkit.runtime.forward import read_prompts
from gptkit.runtime.logits import check_finite
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import MAX_PROMPT_CHARS

Texts = str | Iterable[str] | None

_LEAST_GAP = 1e-3  # in logits. A share of less would be mostly rounding error.
_SAMPLE = 100  # prompts, from which the cost of too many is estimated
_LIKE_A_FOIL = re.compile("foil|incorrect|wrong|distract|false", re.IGNORECASE)


@dataclass(frozen=True)
class Asked:
    """A task as it was given. `corrupted` is empty, or has a text for each clean one."""

    clean: list[str]
    corrupted: list[str]
    answers: list[str | TokenId | None]
    foils: list[str | TokenId | None]
    table: PairTable  # empty if there was none
    options: dict[str, Any]  # of the command that gives it again

    @classmethod
    def of(
        cls,
        clean: Texts,
        corrupted: Texts,
        answer: Texts,
        foil: Texts,
        pairs: Data,
        encoding: str,
        columns: PairColumns = USUAL_COLUMNS,
    ) -> "Asked":
        """One answer or foil holds for all the prompts. Given, it replaces a column of `pairs`."""
        if (clean is None) == (pairs is None) or (clean is None and corrupted is not None):
            raise GptkitError("Give the prompts, or a table of them with --pairs, but not both.")
        if pairs is None and columns != USUAL_COLUMNS:
            raise GptkitError("Only a table has columns to name. Give one with --pairs.")
        table = PairTable() if pairs is None else read_pairs(pairs, encoding, columns)
        given = {"clean": clean, "corrupted": corrupted, "answer": answer, "foil": foil}
        lists = {name: listed(name, texts) for name, texts in given.items() if texts is not None}
        options: dict[str, Any] = {name: lists.get(name) for name in ("answer", "foil")}
        options["pairs"] = pairs if pairs is None or is_path(pairs) else "YOUR-PAIRS.csv"
        options |= {f"{role}_column": name for role, name in columns._asdict().items()}
        options["encoding"] = None if encoding == UTF8 else encoding
        lists = table.cells | lists
        count = len(lists["clean"])
        for name in ("answer", "foil"):
            texts = lists.get(name, [None])
            lists[name] = texts * count if len(texts) == 1 else texts
        for name, texts in lists.items():
            if len(texts) != count:
                raise GptkitError(
                    f"The clean prompts number {count:,}, and `{name}` has {len(texts):,}. "
                    "Give one for each prompt."
                )
        twins = lists.get("corrupted", [])
        return cls(lists["clean"], twins, lists["answer"], lists["foil"], table, options)

    def check_twins(self, study: str) -> None:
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

    def provenance(self, study: str, given: ModelLike, model: Model, **options: object) -> Any:
        """A result's `origin` and `inputs`."""
        texts = self.clean
        if self.corrupted or (study == "patch" and len(texts) > 1):  # its command takes pairs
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
    answers: list[int]
    foils: list[int]
    notes: tuple[str, ...] = ()  # on how the prompts and tokens were typed

    def __len__(self) -> int:
        return len(self.clean)

    @property
    def directions(self) -> Array:
        """[prompts, width]: what takes a normed final state to answer's logit less foil's."""
        head = unembedding(self.model)
        directions: Array = head[self.answers].astype(np.float64) - head[self.foils]
        return directions

    @property
    def labels(self) -> tuple[list[str], list[str]]:
        """Of the answers, and of the foils."""
        tokenizer = self.model.tokenizer
        return token_labels(tokenizer, self.answers), token_labels(tokenizer, self.foils)

    @property
    def caption(self) -> str:
        """For a figure's title."""
        if len(self) > 1:
            return f"{len(self):,} {'pairs' if self.corrupted else 'prompts'}"
        return " over ".join(shorten(labels[0]) for labels in self.labels)

    def first(self, n: int) -> int:
        """The first position at which a pair's prompts differ."""
        return _first_difference(self.clean[n], self.corrupted[n])

    def tokens(self, n: int) -> list[str]:
        """A label for each position of a prompt: `␣Mary→␣John` where its twin has another token."""
        new, old = (
            labels_in_text(self.model.tokenizer, side[n])
            for side in (self.clean, self.corrupted or self.clean)
        )
        return [a if a == b else f"{b}→{a}" for a, b in zip(new, old, strict=True)]

    def numbers(self) -> dict[str, Any]:
        """What a result's JSON says of its task."""
        answers, foils = self.labels
        twins = {"corrupted_ids": self.corrupted} if self.corrupted else {}
        return {"clean_ids": self.clean, **twins, "answers": answers, "foils": foils}

    def summary(self, clean: Array, corrupted: Array | None = None) -> str:
        """A sentence on the logit differences [prompts] after the prompts as they are."""
        many = len(self) > 1
        subject = "The answer's logit less the foil's"
        if not many:
            subject = "The logit of {} less that of {}".format(*chain(*self.labels))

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
        """Refuse logit differences [prompts] that leave no effect to take shares of."""
        gap = float((clean if corrupted is None else clean - corrupted).mean())
        check_finite(gap)
        if abs(gap) < _LEAST_GAP:
            raise GptkitError(
                f"{self.summary(clean, corrupted)} There is nothing to "
                f"{'lose' if corrupted is None else 'recover'}: change the prompts or tokens."
            )

    def cautions(self, clean: Array, corrupted: Array | None) -> list[str]:
        """Notes for a study that gives shares of the effect, from the logit differences."""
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
    model: Model, asked: Asked, study: str, max_tokens: int, passes: Callable[[int, int], float]
) -> EncodedTask:
    """Check it all before any work.

    `passes(length, first)` is how many tokens go through the model for a prompt of that length,
    which differs from its twin from position `first` on.
    """
    asked.check_unused_columns()
    unembedding(model)  # which only an fp32 bundle has
    count, limit = len(asked.clean), min(max_tokens, model.config.n_positions)
    a_token = cost.token_flops(model.config)
    clean, corrupted, chosen, flops = [], [], [], 0.0
    for n in range(count if count <= MAX_PROMPTS else _SAMPLE):
        with numbered(asked, n):
            texts = [asked.clean[n], *asked.corrupted[n : n + 1]]
            rows = [text_ids(model, text, MAX_PROMPT_CHARS, study) for text in texts]
            if (length := max(map(len, rows))) > limit:
                raise GptkitError(
                    f"The text has {length:,} tokens, and {study} takes {limit:,} tokens. It could "
                    f"cost {cost.describe(a_token * passes(length, 0))}. Shorten it."
                )
            flops += a_token * passes(length, _first_difference(*rows) if rows[1:] else 0)
            words = {"answer": asked.answers[n], "foil": asked.foils[n]}
            chosen.append([_token_id(model, role, word) for role, word in words.items()])
        clean.append(rows[0])
        corrupted += rows[1:]
    if count > MAX_PROMPTS:
        raise GptkitError(
            f"There are over {MAX_PROMPTS:,} prompts, which is the most that {study} takes. They "
            f"would cost no less than {cost.describe(flops / _SAMPLE * count)}. Use a sample."
        )
    if count > 1:  # one prompt is bounded by its length
        cost.check_cost(flops, f"These {count:,} prompts", "Use fewer or shorter ones.")

    answers = _or_likeliest(model, [pair[0] for pair in chosen], clean)
    others = () if corrupted else answers
    foils = _or_likeliest(model, [pair[1] for pair in chosen], corrupted or clean, others)
    for n, (answer, foil) in enumerate(zip(answers, foils, strict=True)):
        with numbered(asked, n):
            if answer == foil:
                raise GptkitError(
                    f"The answer and the foil are both {token_label(model.tokenizer, answer)}: by "
                    "default, each is its prompt's likeliest next token. Name two different "
                    "tokens with --answer and --foil."
                )
    task = EncodedTask(model, clean, corrupted, answers, foils)
    unseen = unseen_notes(count_unseen(asked.clean + asked.corrupted))
    for note in unseen:
        log.warning("%s", note)  # now too, since the result may be an hour away
    return replace(task, notes=(*unseen, *_missing_space(task)))


def _token_id(model: Model, role: str, given: str | TokenId | None) -> int | None:
    if isinstance(given, TokenId):
        return check_int(f"The {role}'s token id", int(given), 0, model.tokenizer.size - 1)
    return None if given is None else one_token(model, role, given)


def _missing_space(task: EncodedTask) -> list[str]:
    """A note if a word seems to lack its space, which makes it another token."""
    tokenizer = task.model.tokenizer
    for ids, *chosen in zip(task.clean, task.answers, task.foils, strict=True):
        if not tokenizer.decode(ids[-1:])[-1:].isalpha():
            continue
        for token in chosen:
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


def listed(name: str, texts: str | Iterable[str]) -> list[Any]:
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
    model: Model, tokens: list[int | None], prompts: list[list[int]], but: Sequence[int] = ()
) -> list[int]:
    """`tokens`, with the likeliest after its prompt for each None."""
    found = [token or 0 for token in tokens]
    missing = [n for n, token in enumerate(tokens) if token is None]
    for row, output in read_prompts(model.backend, [prompts[n] for n in missing], logits=1):
        n, logits = missing[row], output.logits[-1, : model.tokenizer.size].copy()
        logits[list(but[n : n + 1])] = -np.inf
        found[n] = int(logits.argmax())
    return found
