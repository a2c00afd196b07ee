"""A job that is stopped goes on where it was, or says why it cannot."""

import json
import subprocess
import sys
import tracemalloc

import pytest
from filelock import FileLock

from gptkit import GptkitError, datasets
from gptkit.datasets.jobs.job import TableJob
from gptkit.datasets.jobs.states import ExtractJob
from gptkit.datasets.parts import Parts
from gptkit.datasets.table import Size
from gptkit.files.atomic import replacing

KILLED = """
import os, signal, sys
from gptkit.cli.main import main
from gptkit.datasets.parts import Parts
from gptkit.datasets.jobs.states import ExtractJob, Size, TableJob
TableJob.size = ExtractJob.size = lambda *_: Size(4, 1000)
save = Parts.save
Parts.save = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if a[1].number == 2 else save(*a)
main()
"""


def write_rows(path, count):
    path.write_text("id,text\n" + "".join(f"{n:05},{n % 97 or ''}\n" for n in range(count)))


@pytest.fixture
def stopped(tiny, here, monkeypatch):
    """Ctrl-C, after two chunks of three."""
    monkeypatch.setattr(TableJob, "size", lambda *_: Size(4, 1000))
    write_rows(here / "in.csv", 12)
    save = Parts.save

    def interrupted(parts, part):
        if part.number == 2:
            raise KeyboardInterrupt
        save(parts, part)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Parts, "save", interrupted)
        datasets.score("in.csv", tiny.model, output="out.csv")


@pytest.mark.parametrize(
    ("command", "output"),
    [(["score", "--by", "token"], "out.csv"), (["extract", "--capture", "hook_embed"], "out")],
)
def test_after_a_kill_the_same_command_gives_the_same_bytes(
    cli, tiny, here, monkeypatch, command, output
):
    def contents(path):
        files = sorted(filter(lambda file: file.is_file(), [path, *path.rglob("*")]))
        return [(file.relative_to(path), file.read_bytes()) for file in files]

    for job in (TableJob, ExtractJob):
        monkeypatch.setattr(job, "size", lambda *_: Size(4, 1000))
    write_rows(here / "in.csv", 12)
    words = [*command, "in.csv", "-m", tiny.bundle, "--provider", "cpu", "--threads", "1", "-o"]
    assert subprocess.run([sys.executable, "-c", KILLED, *words, output]).returncode == -9
    assert not (here / output).is_file() and not (here / output / "extract.json").exists()
    assert "Resuming: 2 of 3" in cli(*words, output).stderr
    assert "Resuming" not in cli(*words, f"whole-{output}").stderr
    assert contents(here / output) == contents(here / f"whole-{output}")
    assert {path.name for path in here.iterdir()} == {"in.csv", output, f"whole-{output}"}


def test_only_what_is_missing_or_damaged_is_computed(stopped, tiny, here, monkeypatch):
    done, call = [], TableJob.__call__
    monkeypatch.setattr(TableJob, "__call__", lambda *a: done.append(a[2].number) or call(*a))
    (here / "out.csv.parts" / "000001.part").write_bytes(b"")
    assert datasets.score("in.csv", tiny.model, output="out.csv")["rows"] == 12
    assert done == [1, 2]


def test_a_changed_job_is_refused_and_its_work_is_kept(stopped, tiny, make_tiny, here):
    with pytest.raises(GptkitError, match="the model changed"):
        datasets.score("in.csv", make_tiny(seed=1).model, output="out.csv")
    with pytest.raises(GptkitError, match="the options changed"):
        datasets.score("in.csv", tiny.model, output="out.csv", column="id")
    (here / "in.csv").write_text((here / "in.csv").read_text().replace("00011", "00012"))
    with pytest.raises(GptkitError, match=r"the input changed.*out\.csv\.parts"):
        datasets.score("in.csv", tiny.model, output="out.csv")
    assert len(list(here.glob("out.csv.parts/*.part"))) == 2


def test_a_second_run_and_a_strange_folder_are_left_alone(stopped, tiny, here):
    with FileLock(here / "out.csv.parts" / "lock"), pytest.raises(GptkitError, match="Another run"):
        datasets.score("in.csv", tiny.model, output="out.csv")
    (here / "mine.csv.parts" / "notes").mkdir(parents=True)
    with pytest.raises(GptkitError, match="in the way"):
        datasets.score("in.csv", tiny.model, output="mine.csv")
    assert (here / "mine.csv.parts" / "notes").exists()


def test_an_input_that_changes_during_the_job_is_noticed(tiny, here, monkeypatch):
    write_rows(here / "in.csv", 5)
    save = Parts.save
    monkeypatch.setattr(Parts, "save", lambda *a: write_rows(here / "in.csv", 4) or save(*a))
    with pytest.raises(GptkitError, match="changed while"):
        datasets.score("in.csv", tiny.model, output="out.csv")
    assert not (here / "out.csv").exists()


@pytest.mark.parametrize("name", ["in.json", "in.jsonl"])
def test_memory_does_not_grow_with_the_rows(tiny, here, monkeypatch, name):
    monkeypatch.setattr(TableJob, "size", lambda *_: Size(10, 1000))

    def peak(count):
        rows = [json.dumps({"text": "a", "note": "x" * 20_000})] * count
        (here / name).write_text(f"[{','.join(rows)}]" if name == "in.json" else "\n".join(rows))
        tracemalloc.start()
        try:
            datasets.score(name, tiny.model, output="out.jsonl")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(300) < 1.2 * peak(30)


def test_the_advice_after_an_appended_row_is_true(tiny, here, monkeypatch):
    write_rows(here / "in.csv", 5)
    save = Parts.save
    with monkeypatch.context() as patch, pytest.raises(GptkitError) as failure:
        patch.setattr(Parts, "save", lambda *a: write_rows(here / "in.csv", 6) or save(*a))
        datasets.score("in.csv", tiny.model, output="out.csv")
    assert failure.match(r"put it back as it was.*remove the folder out\.csv\.parts")
    write_rows(here / "in.csv", 5)
    assert datasets.score("in.csv", tiny.model, output="out.csv")["rows"] == 5


@pytest.mark.parametrize("stem", ["out[1]", "x" * 60])
def test_what_a_kill_in_the_last_write_left_is_cleared(tiny, here, stem):
    def abandon(name):
        with replacing(here / name):
            [partial] = set(here.iterdir()) - before
        partial.touch()
        (here / name).unlink()
        before.add(partial)
        return partial

    before = set()
    abandon(f"{stem}.csv")
    others = abandon(f"{stem}.tsv")
    datasets.score(["a"], tiny.model, output=f"{stem}.csv")
    assert set(here.iterdir()) == {here / f"{stem}.csv", others}
