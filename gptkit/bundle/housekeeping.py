"""See what gptkit's cache holds, and free its space."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gptkit.base.errors import GptkitError
from gptkit.bundle.location import locate
from gptkit.bundle.store import locked, read_record
from gptkit.files import cache

# GPTKIT_HOME may be a folder with other uses, so only names made by `cache.key_of` are touched.
_OURS = re.compile(r"(^|[-.])[0-9a-f]{16}($|\.)")


@dataclass(frozen=True)
class Entry:
    """One exported model, or everything of another kind."""

    name: str
    precision: str | None  # only a model has one
    size: int  # bytes
    paths: tuple[Path, ...]


def list_entries() -> list[Entry]:
    """The cached models by name, then the rest."""
    entries = []
    for folder in _contents(cache.BUNDLES):
        record = read_record(folder)
        name, precision = (record.model, record.precision) if record else (folder.name, None)
        entries.append(Entry(name, precision, _size([folder]), (folder,)))
    entries.sort(key=lambda entry: (entry.name, entry.precision or ""))
    for kind in (cache.LENSES, cache.GRAPHS, cache.PACKED, cache.COREML, cache.MEMOS):
        if paths := _contents(kind):
            entries.append(Entry(kind, None, _size(paths), paths))
    return entries


def find_entries(name: str, precision: str | None = None) -> list[Entry]:
    """The entries for a model, however it is spelt, or for a name that `list_entries` gives."""
    # Its checkpoint may be gone by now, so the name may no longer look like a folder's.
    paths = {name, os.path.realpath(os.path.expanduser(name))}  # noqa: PTH111
    hub_name = None
    with contextlib.suppress(GptkitError):
        location = locate(name)
        hub_name = location.lower() if isinstance(location, str) else None
    found = [
        entry
        for entry in list_entries()
        if (entry.name in paths or entry.name.lower() == hub_name)
        and precision in (None, entry.precision)
    ]
    if not found:
        wanted = f"{name} in {precision}" if precision else name
        raise GptkitError(
            f"The cache does not hold {wanted}. `gptkit cache list` shows what it does."
        )
    return found


def remove_entry(entry: Entry) -> None:
    """Delete `entry`, once any export of it has ended."""
    for path in entry.paths:
        with contextlib.suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                with locked(path), contextlib.suppress(FileNotFoundError):
                    shutil.rmtree(path)
            else:
                path.unlink()


def _contents(kind: str) -> tuple[Path, ...]:
    paths = (cache.home() / kind).glob("*")
    return tuple(sorted(path for path in paths if _OURS.search(path.name)))


def _size(paths: Iterable[Path]) -> int:
    total = 0
    for path in paths:
        for file in (path, *path.rglob("*")):
            with contextlib.suppress(OSError):  # an export may be renaming it
                total += file.stat().st_size if file.is_file() else 0
    return total
