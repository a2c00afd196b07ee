"""Which model a result came from, and the command that gives it again."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gptkit.base.version import VERSION
from gptkit.files.paths import at_home
from gptkit.files.textfile import TextPath
from gptkit.loading import load
from gptkit.runtime.edits import Edits, Patch
from gptkit.runtime.hooks import Hook
from gptkit.runtime.model import Model


@dataclass(frozen=True)
class Named:
    """A model that is loaded once, when it is first needed, with the name that commands show."""

    name: str
    load: Callable[[], Model]

    @cached_property
    def model(self) -> Model:
        return self.load()


# A loaded model, or anything that `gptkit.load` takes.
ModelLike = Model | Named | str | os.PathLike[str]


def as_model(model: ModelLike) -> Model:
    if isinstance(model, Named):
        return model.model
    return model if isinstance(model, Model) else load(model)


def name_of(model: ModelLike) -> str:
    """What `-m` takes for it."""
    if isinstance(model, Named):
        return model.name
    return os.fspath(model.bundle.folder if isinstance(model, Model) else model)


@dataclass(frozen=True)
class Origin:
    """What is needed to reproduce a result."""

    command: str
    source: str
    revision: str | None
    precision: str
    weights: str  # the bundle's digest
    gptkit_version: str = VERSION

    @classmethod
    def of(
        cls,
        study: str,
        given: ModelLike,
        model: Model,
        texts: Sequence[str] = (),
        **options: object,
    ) -> "Origin":
        """Describe `gptkit analyze STUDY TEXTS`, for the `model` that was loaded from `given`.

        Options are named as their flags are. Those that are None or False are left out, and a list
        repeats its flag.
        """
        bundle = model.bundle
        words = ["gptkit", "analyze", study, "-m", name_of(given)]
        for option, value in options.items():
            flag = "--" + option.replace("_", "-")
            for one in value if isinstance(value, list) else [value]:
                if one is not None and one is not False:
                    words += [flag] if one is True else [flag, str(one)]
        if any(text.startswith("-") for text in texts):
            words.append("--")
        source, revision = bundle.manifest.source, bundle.manifest.revision
        return cls(shlex.join([*words, *texts]), source, revision, bundle.precision, bundle.digest)


def edit_notes(edits: Edits) -> tuple[str, ...]:
    """For `Result.notes`: no command can name an edit, so `Origin.command` leaves them out."""
    if not edits:
        return ()
    named = (
        f"{type(edit).__name__} at "
        + (edit.name if isinstance(edit, Patch | Hook) else f"layer {edit.layer}")
        for edit in edits
    )
    return (
        f"The model ran with edits, which the command lacks: {', '.join(dict.fromkeys(named))}.",
    )


def inputs_of(*paths: TextPath | None) -> tuple[Path, ...]:
    """`Result.inputs` for a study that read `paths`."""
    return tuple(at_home(path).absolute() for path in paths if path and path != "-")
