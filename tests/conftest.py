"""Models that tests share. Each is made once, on first use."""

import gc
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pytest
from click.testing import CliRunner
from filelock import FileLock

import gptkit
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.runtime.backends.native import library

WORKER = os.environ.get("PYTEST_XDIST_WORKER")  # gw0, gw1 and so on, in a parallel run


def pytest_configure():
    """Give each worker a core of its own, or their idle threads would spin against each other."""
    if WORKER and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[int(WORKER[2:]) % len(cores)]])


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left to finish one alone."""
    longest = "test_precisions.py", "test_notebooks.py", "test_page.py"
    items.sort(key=lambda item: item.path.name not in longest)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all of torch and transformers


def _missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPTKIT_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@dataclass(frozen=True)
class Tiny:
    reference: Any  # the transformers model
    checkpoint: Path
    bundle: Path
    model: Any  # the gptkit model


@pytest.fixture(scope="session")
def make_tiny(tmp_path_factory):
    """Make, export and load a tiny model with the given `family` and settings."""
    from tests import tiny

    def make(precision="fp32", **settings):
        folder = tmp_path_factory.mktemp("tiny")
        reference = tiny.make_model(**settings)
        checkpoint = tiny.save(reference, folder / "checkpoint")
        bundle = gptkit.export_model(checkpoint, folder / "bundle", precision=precision)
        return Tiny(reference, checkpoint, bundle, gptkit.load(bundle, provider="cpu", threads=1))

    return make


@pytest.fixture(scope="session")
def tiny(make_tiny):
    return make_tiny()


@pytest.fixture(scope="session", params=["gpt2", "gpt_neox", "llama", "gpt_neo", "qwen3"])
def each_family(request, make_tiny, tiny):
    """Qwen2 has no operation of its own, so only the tests of drawn models take it."""
    return tiny if request.param == "gpt2" else make_tiny(family=request.param)


@pytest.fixture(scope="session")
def native_kernels():
    if not library.is_built():
        _missing(library.NOT_BUILT)


@pytest.fixture(scope="session")
def odd_model(native_kernels, tmp_path_factory):
    """A model of `tests/odd.py` by its name, on the native provider."""
    from tests import odd

    @cache
    def make(name):
        reference, checkpoint, bundle = odd.export(name, tmp_path_factory.mktemp(name))
        model = gptkit.load(bundle, provider="native", threads=1, prefix_cache=0)
        return Tiny(reference, checkpoint, bundle, model)

    return make


@pytest.fixture(scope="session")
def gpt2_bundle(tmp_path_factory):
    """Real GPT-2 in fp32. Set GPTKIT_TEST_GPT2 to a bundle to skip the export."""
    if ready := os.environ.get("GPTKIT_TEST_GPT2"):
        return Path(ready)
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if WORKER else own) / "gpt2"
    with FileLock(f"{folder}.made"):
        return folder if folder.exists() else gptkit.export_model(DEFAULT_MODEL, folder)


@pytest.fixture(scope="session")
def gpt2(gpt2_bundle):
    return gptkit.load(gpt2_bundle, provider="cpu")


@pytest.fixture(scope="session")
def gpt2_reference():
    from transformers import GPT2LMHeadModel

    return GPT2LMHeadModel.from_pretrained(DEFAULT_MODEL, attn_implementation="eager").eval()


@pytest.fixture(
    scope="session",
    params=["EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M", "EleutherAI/gpt-neo-125m"],
)
def real_family(request, tmp_path_factory):
    """A real model of each other family: its name, and its fp32 bundle."""
    folder = tmp_path_factory.mktemp("real") / "bundle"
    return request.param, gptkit.export_model(request.param, folder, draft=False)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    from benchmarks.machine import chromium

    if not chromium():
        _missing("These tests need Chromium. Install it, or set GPTKIT_TEST_CHROMIUM to its path.")
    # Playwright runs an event loop in this thread, so it must not outlive the module.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium())


@pytest.fixture
def cli():
    """Run `gptkit` in this process. The result has exit_code, stdout and stderr."""
    from gptkit.cli.main import main

    def run(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return run
