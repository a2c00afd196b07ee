"""Write files whole or not at all, and never over an input. Every write goes through here."""

import contextlib
import errno
import glob
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from gptkit.base.errors import GptkitError
from gptkit.files.paths import AnyPath, at_home, identity
from gptkit.files.signals import unwinding_on_signals

Inputs = Iterable[AnyPath | None]  # None and "-" may stand among them, as options give them

PARTIAL = ".partial"  # ends the hidden name of a file that is being written

_protected: set[Path] = set()


class WriteError(GptkitError):
    """Its chain of causes leads to the system's own error."""


@contextlib.contextmanager
def replacing(path: Path, inputs: Inputs = ()) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` if the block ends well."""
    with replacing_all([path], inputs) as (file,):
        yield file


def write_file(path: Path, contents: bytes) -> None:
    with replacing(path) as file:
        file.write(contents)


def write_files(folder: AnyPath, files: Mapping[str, bytes], inputs: Inputs = ()) -> list[Path]:
    """Write `files` by name in `folder`, which is made if need be, and return their paths."""
    folder = at_home(folder)
    paths = [folder / name for name in files]
    with folder_made(folder), replacing_all(paths, inputs) as opened:
        for file, contents in zip(opened, files.values(), strict=True):
            file.write(contents)
    return paths


@contextlib.contextmanager
def replacing_all(paths: Sequence[Path], inputs: Inputs = ()) -> Iterator[list[BinaryIO]]:
    """Yield a new file for each path. None takes its place until all are whole.

    A path that is one of `inputs` is refused at once: see `check_not_input`. A link is followed,
    and a file that is replaced keeps its permissions.
    """
    paths = [at_home(path) for path in paths]
    check_not_input(paths, inputs)
    moves: dict[Path, Path] = {}  # each partial file's target
    with unwinding_on_signals(), contextlib.ExitStack() as tidy:
        files: list[BinaryIO] = []
        for path in paths:
            with _explained(path):
                files.append(_begin(path, moves, tidy))
        with _explained(paths[0] if len(paths) == 1 else paths[0].parent):
            yield files
            for file in files:
                file.close()
            check_not_input(paths)  # a model may have been loaded meanwhile
            for partial, target in moves.items():
                if target.exists():
                    with partial.open("r+b") as whole:
                        os.fsync(whole)  # so that a power cut cannot take both
                    shutil.copymode(target, partial)
            with contextlib.ExitStack() as renames:  # which runs them all, even if interrupted
                for move in moves.items():
                    renames.callback(os.replace, *move)


def clear_partials(path: Path) -> None:
    """Remove what killed writers of `path` left. The caller knows that none is still at work."""
    target = Path(os.path.realpath(path))
    for partial in target.parent.glob(f"{glob.escape(_stem(target))}.{'?' * 8}{PARTIAL}"):
        _quietly(partial.unlink)


def check_not_input(paths: Iterable[Path], inputs: Inputs = ()) -> None:
    """Refuse paths that lead, by any name or link, to a file that is being read.

    Besides `inputs`, those are a file redirected to standard input, and whatever was `protect`ed.
    """
    existing = {found: path for path in paths if (found := identity(path))}
    for source in (*inputs, sys.stdin, *_protected) if existing else ():
        if source != "-" and (found := identity(source)) in existing:
            raise GptkitError(
                f"The output would replace {existing[found]}, which is also an input. gptkit does "
                "not write over what it reads, so choose another name or folder."
            )


def protect(files: Iterable[Path]) -> None:
    """Count `files` as inputs of all that this process writes from now on."""
    _protected.update(files)


@contextlib.contextmanager
def folder_made(folder: Path) -> Iterator[None]:
    """Make `folder` and those above it, and take them away again if nothing came of it."""
    with unwinding_on_signals(), contextlib.ExitStack() as tidy:
        with _explained(folder):
            for each in (*reversed(folder.parents), folder):
                if not each.exists():
                    tidy.callback(_quietly, each.rmdir)
            folder.mkdir(parents=True, exist_ok=True)
        yield


def cannot_write(path: Path, error: OSError | WriteError, advice: str = "") -> WriteError:
    """The message for `path`. The failure may have been that of a file within it."""
    cause: BaseException = error
    while not isinstance(cause, OSError):
        cause = cast(BaseException, cause.__cause__)
    full = cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    usual = f"{'Free some disk space, or choose' if full else 'Choose'} another output folder."
    return WriteError(f"Cannot write {path}: {cause.strerror or cause}. {advice or usual}")


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # its reader has gone, which is no fault
    except OSError as error:
        raise cannot_write(path, error) from error


def _begin(path: Path, moves: dict[Path, Path], tidy: contextlib.ExitStack) -> BinaryIO:
    if path.exists() and not path.is_file():
        file = path.open("wb")  # a device or a pipe is written as it is; a folder is an error
    else:
        target = Path(os.path.realpath(path))
        if target.exists():
            os.close(os.open(target, os.O_WRONLY))  # a rename would ignore its permissions
        partial = target.with_name(f"{_stem(target)}.{os.urandom(4).hex()}{PARTIAL}")
        moves[partial] = target
        tidy.callback(_quietly, partial.unlink)
        file = partial.open("xb")
    tidy.callback(_quietly, file.close)
    return file


def _stem(target: Path) -> str:
    """How the names of its partial files begin: short enough to extend, and its own."""
    name = target.name
    return f".{name}" if len(name) <= 40 else f".{name[:32]}{zlib.crc32(os.fsencode(name)):08x}"


def _quietly(step: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        step()
