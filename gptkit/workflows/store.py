"""The bundles that gptkit exports for itself when a model is first used.

    bundles/NAME-PRECISION-KEY/source.json     the model, and the local files that it was read from
    bundles/NAME-PRECISION-KEY/STATE/          the bundle, named for the state of those files

A changed checkpoint thus gets a new folder, and a program that still has the old bundle open can
never mix the two.
"""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gptkit import cache
from gptkit.bundle import FORMAT_VERSION, Bundle, is_bundle, write_json
from gptkit.checks import check_choice
from gptkit.defaults import PRECISIONS
from gptkit.errors import GptkitError
from gptkit.export.location import ModelName, Stamp, locate, short_name, stamp
from gptkit.progress import log

_RECORD = "source.json"


class Record(NamedTuple):
    """The contents of `source.json`."""

    model: str
    precision: str
    files: list[str]


def open_bundle(model: ModelName, precision: str | None = None) -> Bundle:
    """The bundle for a bundle's folder, a checkpoint or a Hub name, exported first if need be.

    Without `precision`, a bundle is taken as it is and anything else in fp32.
    """
    if precision is not None:
        check_choice("precision", precision, PRECISIONS)
    location = locate(model)
    if isinstance(location, Path) and is_bundle(location):
        bundle = Bundle(location)
        if precision in (None, bundle.precision):
            return bundle
    precision = precision or "fp32"
    key = cache.key_of(_identity(location), precision, FORMAT_VERSION)
    name = f"{short_name(location).lower()[:40]}-{precision}-{key}"
    entry = cache.home() / cache.BUNDLES / name
    with contextlib.suppress(GptkitError):  # damage is dealt with under the lock
        if cached := _current(entry):
            return cached
    with locked(entry):
        try:
            if cached := _current(entry):  # another process exported it while this one waited
                return cached
        except GptkitError:
            log.warning("The cached bundle of %s is damaged, so it is exported again.", location)
        return _export(location, precision, entry)


def _identity(location: Path | str) -> str:
    """One spelling for each model. The Hub ignores case."""
    return location.lower() if isinstance(location, str) else str(location)


@contextlib.contextmanager
def locked(entry: Path) -> Iterator[None]:
    """Keep other processes from exporting or removing `entry`."""
    from filelock import FileLock, Timeout

    try:
        # The lock's file is never deleted, since two processes could then each hold one.
        lock = FileLock(cache.home() / cache.LOCKS / f"{entry.name}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another process to finish exporting the same model.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise GptkitError(
            f"Cannot write to gptkit's cache, {cache.home()}: {error.strerror}. "
            "Set GPTKIT_HOME to a folder that has room and can be written."
        ) from None


def read_record(entry: Path) -> Record | None:
    """What `entry` was exported from, unless its export was killed before it could say."""
    try:
        return Record(**json.loads((entry / _RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _current(entry: Path) -> Bundle | None:
    record = read_record(entry)
    if record is None:
        return None
    folder = entry / _state({file: stamp(file) for file in map(Path, record.files)})
    return Bundle(folder) if folder.exists() else None


def _state(stamps: Mapping[Path, Stamp]) -> str:
    return cache.key_of(*stamps.items())


def _export(location: Path | str, precision: str, entry: Path) -> Bundle:
    from gptkit.export.checkpoint import read_checkpoint
    from gptkit.export.staging import staged
    from gptkit.workflows.build import build_bundle

    checkpoint = read_checkpoint(location)
    log.info("Exporting %s in %s to gptkit's cache. This happens once.", location, precision)
    shutil.rmtree(entry, ignore_errors=True)  # out of date, damaged, or left by a killed export
    entry.mkdir(parents=True, exist_ok=True)
    folder = entry / _state(checkpoint.stamps)
    record = Record(str(location), precision, list(map(str, checkpoint.stamps)))
    try:
        write_json(entry / _RECORD, record._asdict())
        with staged(folder) as staging:
            build_bundle(checkpoint, staging, precision)
    except BaseException:
        shutil.rmtree(entry, ignore_errors=True)
        raise
    return Bundle(folder)
