import os
import re
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import gptkit
from gptkit import GptkitError
from gptkit.files.atomic import replacing, write_file, write_files

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="links, pipes and signals")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def small_disk():
    """No file may pass 1,000 bytes."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def write(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
        try:
            write_files(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return write


@pytest.mark.parametrize("size", [2000, 2_000_000])  # fails on closing, or on writing
@pytest.mark.parametrize("large", "abc")
def test_a_full_disk_leaves_the_earlier_set_whole(tmp_path, small_disk, large, size):
    old = {"a": b"1", "b": b"2"}
    write_files(tmp_path, old)
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(GptkitError, match="Free some disk space"):
            small_disk(folder, dict.fromkeys("abc", b"new") | {large: bytes(size)})
        assert contents(tmp_path) == old


def test_a_folder_in_the_way_of_one_file_stops_them_all(tmp_path):
    (tmp_path / "b").mkdir()
    with pytest.raises(GptkitError, match=r"Cannot write .*b: Is a directory"):
        write_files(tmp_path, dict.fromkeys("abc", b"new"))
    assert os.listdir(tmp_path) == ["b"]  # noqa: PTH208


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_under_any_name(tmp_path, link):
    mine, other = tmp_path / "mine", tmp_path / "other"
    mine.write_bytes(b"only copy")
    link(mine, other)
    for output, source in ((mine, other), (other, mine)):
        with pytest.raises(GptkitError, match="also an input"):
            write_files(tmp_path, {output.name: b""}, [None, "-", "absent", source])
    assert contents(tmp_path) == {"mine": b"only copy", "other": b"only copy"}


def test_redirected_standard_input_is_an_input(tmp_path, monkeypatch):
    (tmp_path / "mine").write_bytes(b"only copy")
    with (tmp_path / "mine").open() as file, pytest.raises(GptkitError, match="also an input"):
        monkeypatch.setattr(sys, "stdin", file)
        write_file(tmp_path / "mine", b"")


def test_a_tilde_is_home_even_with_no_shell_to_expand_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert write_files("~/new", {"a": b"1"}) == [tmp_path / "new/a"]
    write_file(Path("~/new/b"), b"2")
    with pytest.raises(GptkitError, match="also an input"):
        write_files(tmp_path / "new", {"b": b""}, ["~/new/b"])
    assert contents(tmp_path / "new") == {"a": b"1", "b": b"2"}


def test_a_link_stays_a_link_and_a_private_file_private(tmp_path):
    real = tmp_path / ("x" * 255)
    real.touch(0o600)
    (tmp_path / "link").symlink_to(real)
    write_file(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"new", 0o600)


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=write_file, args=(tmp_path / "pipe", b"through"))
    writer.start()
    assert (tmp_path / "pipe").read_bytes() == b"through"
    writer.join()
    assert (tmp_path / "pipe").is_fifo()


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with replacing(tmp_path / "a") as slow:
        slow.write(b"slow")
        write_file(tmp_path / "a", b"the quick one")
    assert contents(tmp_path) == {"a": b"slow"}


SIGNALLED = """
import pathlib, signal, sys
from gptkit.files.atomic import replacing
number = getattr(signal, sys.argv[2])
signal.signal(number, getattr(signal, sys.argv[3]))
with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(b"new")
    signal.raise_signal(number)
"""


@pytest.mark.parametrize(
    ("name", "handler", "left"),
    [("SIGTERM", "SIG_DFL", b"old"), ("SIGHUP", "SIG_DFL", b"old"), ("SIGHUP", "SIG_IGN", b"new")],
)
def test_a_signal_ends_the_process_and_leaves_no_partial_file(tmp_path, name, handler, left):
    (tmp_path / "a").write_bytes(b"old")
    done = subprocess.run([sys.executable, "-c", SIGNALLED, tmp_path / "a", name, handler])
    assert done.returncode == (-getattr(signal, name) if left == b"old" else 0)
    assert contents(tmp_path) == {"a": left}


# Calls that write to a path. Those that are handed one of `replacing`'s files do not match.
WRITES = re.compile(
    r"""\.write_(text|bytes)\( | \.(touch|tofile)\( | shutil\.(copy(?!fileobj)|move)
    | open_memmap\((?!.*,\ "r"\))
    | (?<!archive\.)(?<!devnull\)\.)\bopen\(([^()]*,\s*)?(mode=)?["'][wax]
    | \b(savez\w*|np\.save|savefig|ZipFile|ParquetWriter|onnx\.save\w*)\(\s*\w*(path|folder)""",
    re.VERBOSE,
)


def test_nothing_writes_a_file_in_any_other_way():
    sources = {path: path.read_text("utf-8") for path in Path(gptkit.__file__).parent.rglob("*.py")}
    assert {path.name for path, text in sources.items() if WRITES.search(text)} == {"atomic.py"}
