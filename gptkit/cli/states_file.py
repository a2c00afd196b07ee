"""The `.npz` file of `generate --hidden-states`, written a prompt at a time."""

import os
import zipfile
from pathlib import Path
from typing import Self

import numpy as np

from gptkit.errors import GptkitError
from gptkit.runtime.results import Completion


class StatesFile:
    """Takes the place of `path` only once it is complete."""

    def __init__(self, path: Path) -> None:
        if path.suffix != ".npz":  # which also keeps a slip from replacing some other file
            raise GptkitError(f"The file for --hidden-states must end in .npz, as {path} does not.")
        self._path = path.resolve()
        self._partial = self._path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            self._archive = zipfile.ZipFile(self._partial, "w")
        except OSError as error:
            raise GptkitError(f"Cannot write {path}: {error.strerror}.") from None

    def add(self, done: Completion, line: int | None) -> None:
        """With a file of prompts, each array's name ends in its line's number."""
        arrays = {
            "hidden_states": done.hidden_states,
            "token_ids": done.prompt_ids + done.token_ids,
            "prompt_length": len(done.prompt_ids),
        }
        suffix = "" if line is None else f"_{line}"
        for name, values in arrays.items():
            with self._archive.open(f"{name}{suffix}.npy", "w", force_zip64=True) as file:
                np.save(file, np.asarray(values))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            self._archive.close()
            if failure is None:
                self._partial.replace(self._path)
        finally:
            self._partial.unlink(missing_ok=True)
