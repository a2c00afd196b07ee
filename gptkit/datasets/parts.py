"""Finished chunks on disk, from which a job resumes. Each file appears whole or not at all.

FOLDER/job            what the input, the model and the options were
FOLDER/00012.part     the results for chunk 12, as JSON
"""

import base64
import contextlib
import json
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gptkit.base.errors import GptkitError
from gptkit.datasets.jobs.job import Part
from gptkit.files.atomic import folder_made, replacing, write_file

_JOB, _LOCK = "job", "lock"
FUNCTION = "function"  # in a job's identity. Nothing tells whether two are the same


class Parts:
    """A part's arrays go straight to `shards`/NAME/00012.npy."""

    def __init__(self, folder: Path, shards: Path | None = None) -> None:
        self.folder, self._shards = folder, shards or folder

    @contextlib.contextmanager
    def held(self, identity: dict[str, str]) -> Iterator[None]:
        """Keep other runs out. The folder is removed at the end, unless work would be lost."""
        from filelock import FileLock, Timeout

        with folder_made(self.folder):
            others = {path.name for path in self.folder.glob("[!.]*")} - {_LOCK}
            if others and _JOB not in others:
                raise GptkitError(f"{self.folder} is in the way. Move it, or name another output.")
            lock = FileLock(self.folder / _LOCK)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise GptkitError(f"Another run is at work in {self.folder}.") from None
            ended = False
            try:
                self._check_same(identity)
                yield
                ended = True
            finally:
                lock.release()
                if ended or not self._begun():
                    for path in self.folder.glob("*.part"):  # so that none outlives its `job`
                        path.unlink()
                    shutil.rmtree(self.folder, ignore_errors=True)

    def has(self, number: int) -> bool:
        try:
            self.load(number)
        except (OSError, ValueError):  # after a power cut, a file may be there but empty
            return False
        return True

    def save(self, part: Part) -> None:
        for name, array in part.arrays.items():
            path = self._shards / name / f"{shard_name(part.number)}.npy"
            with folder_made(path.parent), replacing(path) as file:
                np.save(file, array)
        contents = json.dumps([part.rows, part.totals], default=_from_vector)
        write_file(self._path(part.number), contents.encode())

    def load(self, number: int) -> Part:
        rows, totals = json.loads(self._path(number).read_bytes(), object_hook=_to_vector)
        return Part(number, rows, Counter(totals))

    def how_to_restart(self) -> str:
        return f"To start again, remove the folder {self._shards}, or name another output."

    def _path(self, number: int) -> Path:
        return self.folder / f"{shard_name(number)}.part"

    def _begun(self) -> bool:
        return any(self.folder.glob("*.part"))

    def _check_same(self, identity: dict[str, str]) -> None:
        if not self._begun():
            write_file(self.folder / _JOB, json.dumps(identity).encode())
            return
        earlier = {}
        with contextlib.suppress(ValueError):
            earlier = json.loads((self.folder / _JOB).read_bytes())
        for what in identity:
            if earlier.get(what) != identity[what]:
                cause = f"the {what} changed since this job was begun"
                if what == FUNCTION:
                    cause = "a hook or a logits processor may differ from one run to the next"
                raise GptkitError(f"Cannot resume: {cause}. {self.how_to_restart()}")


def shard_name(number: int) -> str:
    return f"{number:06}"


def _from_vector(vector: Any) -> dict[str, str]:
    return {"float32": base64.b64encode(vector.astype("<f4")).decode()}


def _to_vector(value: dict[str, Any]) -> Any:
    return np.frombuffer(base64.b64decode(value["float32"]), "<f4") if "float32" in value else value
