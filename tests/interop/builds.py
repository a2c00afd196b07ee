"""Copies of the checkout whose kernels are built in another way."""

import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.environments import ROOT
from tests.odd import INTEGERS
from tests.runtime.backends.native import workout

SETUP = runpy.run_path(str(ROOT / "setup.py"))
LIBRARY = Path(*SETUP["KERNELS"].name.split(".")).with_suffix(".abi3.so")


def need(**programs):
    """Skip without one of them. Each is given with the Debian package that has it."""
    missing = [package for package, name in programs.items() if not shutil.which(name)]
    if missing:
        pytest.skip(f"needs Debian's {' and '.join(missing).replace('_', '-')}")


def copy_of_checkout(folder):
    """The files that git sees, so with nothing that was built."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def build(folder, compiler, *flags):
    """With the flags of a real install, and no warning."""
    sources = sorted((copy_of_checkout(folder) / SETUP["SOURCE"]).glob("*.c"))
    flags = [*SETUP["FLAGS"], "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", *flags]
    subprocess.run([compiler, *flags, *sources, "-lm", "-o", folder / LIBRARY], check=True)
    return folder


def work_out(checkout, python, odd_model, **variables):
    """The kernel that a copy takes, and its log. It must give the bits of this checkout."""
    odds = list(map(odd_model, INTEGERS))
    own = {"GPTKIT_HOME": str(checkout / "home"), "GPTKIT_SIMD": ""}
    done = subprocess.run(
        [*python, "-m", workout.__name__, *(odd.bundle for odd in odds)],
        cwd=checkout,
        env=os.environ | own | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["digests"] == [workout.digest(odd.model) for odd in odds]
    return found["kernel"], done.stderr
