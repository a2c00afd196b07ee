"""A task as the user gave it: prompts and answers as text, from arguments or from a table."""

import re
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from gptkit.analysis.answers import HOW_TO_WRITE_A_SET, Answers, as_typed
from gptkit.analysis.origin import ModelLike, Origin, inputs_of
from gptkit.analysis.pairs import (
    USUAL_COLUMNS,
    UTF8,
    Data,
    PairColumns,
    PairTable,
    is_path,
    read_pairs,
)
from gptkit.base.errors import GptkitError
from gptkit.runtime.model import Model

Texts = str | Iterable[str] | None

_IN_MEMORY = "YOUR-PAIRS.csv"  # in a command, for a table that has no file
_LIKE_A_FOIL = re.compile("foil|incorrect|wrong|distract|false", re.IGNORECASE)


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
