"""Facts for causal tracing: prompts, each with a subject in it and an answer after it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gptkit.analysis.answers import Answers
from gptkit.analysis.asked import Asked, Texts, listed, numbered
from gptkit.analysis.pairs import UTF8, Data, PairColumns, is_path, read_pairs
from gptkit.base.errors import GptkitError
from gptkit.files.textfile import TextPath
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import prompt_offsets

_SLOT = "{}"  # where the subject goes, as in CounterFact's templates


@dataclass(frozen=True)
class Facts:
    """As they were given."""

    asked: Asked  # the whole prompts, and their answers
    subjects: list[slice]  # of each prompt's characters
    texts: list[str]  # the arguments of the command that gives them again
    options: dict[str, Any]  # and its options
    files: tuple[TextPath, ...] = ()

    @classmethod
    def typed(cls, prompt: Texts, subject: Texts, answer: Answers) -> "Facts":
        """One template, subject or answer holds for all the facts."""
        if prompt is None or subject is None:
            raise GptkitError(
                "Give a prompt and its --subject, or a table of them with --facts. The subject is "
                "the part of the prompt that the fact is about."
            )
        texts, names = listed("prompt", prompt), listed("subject", subject)
        count = max(len(texts), len(names))
        prompts, subjects = (own * count if len(own) == 1 else own for own in (texts, names))
        if len(prompts) != len(subjects):
            raise GptkitError(
                f"The prompts number {len(prompts):,}, and the subjects {len(subjects):,}. "
                "Give one for each prompt."
            )
        asked = Asked.of(prompts, None, answer, None, None, UTF8)
        whole, places = [], []
        for n, pair in enumerate(zip(prompts, subjects, strict=True)):
            with numbered(asked, n):
                text, place = _with_subject(*pair)
            whole.append(text)
            places.append(place)
        options = {"subject": names, "answer": asked.options["answer"]}
        return cls(replace(asked, clean=whole), places, texts, options)

    @classmethod
    def read(cls, data: Data, encoding: str, columns: dict[str, str | None]) -> "Facts":
        """`columns` has the name given for `prompt`, `subject` and `answer`, or None."""
        prompt, subject = (columns[role] or role for role in ("prompt", "subject"))
        # A table of facts is read as one of pairs is: two texts and an answer in each row.
        table = read_pairs(data, encoding, PairColumns(prompt, subject, columns["answer"]))
        if table.unused and "answer" not in table.cells:
            raise GptkitError(
                "The table has no column `answer`, and these would go unused: "
                f"{', '.join(f'{name!r:.60}' for name in table.unused[:10])}. Name the right one "
                "with --answer-column. For the likeliest tokens, add an empty column `answer`."
            )
        if not table.cells["clean"]:
            raise GptkitError("The table has no facts in it.")
        facts = cls.typed(table.cells["clean"], table.cells["corrupted"], table.cells.get("answer"))
        options: dict[str, Any] = {"facts": data if is_path(data) else "YOUR-FACTS.csv"}
        options |= {f"{role}_column": name for role, name in columns.items()}
        options["encoding"] = None if encoding == UTF8 else encoding
        return replace(facts, texts=[], options=options, files=table.files)

    def subject_tokens(self, model: Model, n: int) -> range:
        """The positions in prompt `n` of the tokens that hold any of its subject."""
        starts, subject = prompt_offsets(model.bundle, self.asked.clean[n]), self.subjects[n]
        opening = len(model.tokenizer.opening)
        return _overlapping(starts, opening, subject)


def _overlapping(starts: Sequence[int], opening: int, characters: slice) -> range:
    """Tokens that share a character have one start, and go together."""
    own = starts[opening:]
    first = max((start for start in own if start <= characters.start), default=0)
    before, through = (sum(start < end for start in own) for end in (first, characters.stop))
    if before == through:
        raise GptkitError("The subject has no tokens of its own. Name words of the prompt.")
    return range(opening + before, opening + through)


def _with_subject(prompt: object, subject: object) -> tuple[str, slice]:
    """The whole prompt, and where its subject is."""
    if not isinstance(prompt, str) or not isinstance(subject, str):
        wrong = subject if isinstance(prompt, str) else prompt
        raise GptkitError(f"A prompt and its subject must be text, not {type(wrong).__name__}.")
    if not (subject := subject.strip()):
        raise GptkitError("The subject is empty. Name the words of the prompt that it is about.")
    if prompt.count(_SLOT) == 1 and _SLOT not in subject:
        start = prompt.index(_SLOT)
        return prompt.replace(_SLOT, subject), slice(start, start + len(subject))

    # "Paris" is not meant in "Parisian", but some scripts put no spaces between words.
    pattern = re.escape(subject)
    as_words = list(re.finditer(rf"(?<!\w){pattern}(?!\w)", prompt))
    found = as_words or list(re.finditer(pattern, prompt))
    if not found:
        raise GptkitError(
            f"The subject {subject!r:.60} is not in the prompt {prompt!r:.80}. Spell it as the "
            f"prompt does, or write {_SLOT} there in its place."
        )
    if len(found) > 1:
        raise GptkitError(
            f"The subject {subject!r:.60} is in the prompt {len(found):,} times. Write {_SLOT} in "
            "place of the one that is meant."
        )
    return prompt, slice(*found[0].span())
