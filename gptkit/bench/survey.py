"""Find out which providers really work, by running a model on each."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tokenizers

from gptkit.architecture.config import Config
from gptkit.base.errors import GptkitError
from gptkit.bench.reference import is_near
from gptkit.bundle import Bundle
from gptkit.export.build import build_bundle
from gptkit.export.checkpoint.model import Checkpoint
from gptkit.runtime.backends.choice import CPU, NATIVE, best, choose
from gptkit.runtime.backends.native import kernels, library
from gptkit.runtime.backends.ort import providers, trial
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.cores import usable_cores


@dataclass(frozen=True)
class Status:
    name: str
    installed: bool
    works: bool
    note: str  # why it does not work, or how to get it
    graph: str | None = None
    node_share: float | None = None  # the part of the graph's nodes that it takes
    instruction_set: str | None = None  # of the native kernels


@dataclass(frozen=True)
class Survey:
    providers: list[Status]
    auto: str
    reason: str
    clash: str | None


def survey(bundle: Bundle | None) -> Survey:
    """Try every provider on `bundle`, or on a small random model that needs no download."""
    if bundle is None:
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            build_bundle(_random_checkpoint(), Path(folder), "fp32", draft=False)
            return survey(Bundle(Path(folder)))
    threads = usable_cores()
    names = dict.fromkeys([*providers.table(), *providers.installed()])
    statuses = [*(_status(bundle, name, threads) for name in names), _native(bundle, threads)]
    return Survey(statuses, *best(bundle, threads, again=True), providers.package_clash())


def _native(bundle: Bundle, threads: int) -> Status:
    """Choosing a kernel tests it, which is all that can be done with a bundle of floats."""
    if not library.is_built():
        return Status(NATIVE, False, False, library.NOT_BUILT)
    try:
        kernel = kernels.chosen()
        if bundle.in_integers:
            backends = (choose(bundle, name, threads) for name in (CPU, NATIVE))
            expected, logits = (trial.try_out(backend)[0] for backend in backends)
            if not is_near(expected, logits, bundle.precision):
                return Status(NATIVE, True, False, "Its results disagree with the CPU's.")
    except GptkitError as error:
        return Status(NATIVE, True, False, str(error))
    note = f"Runs int8, int4 and fp32's draft model, with its {kernel} kernel."
    return Status(NATIVE, True, True, note, instruction_set=kernel)


def _status(bundle: Bundle, name: str, threads: int) -> Status:
    if name not in providers.installed():
        return Status(name, False, False, f"To get it: {providers.table()[name].install}")
    provider = providers.find(name)
    try:
        backend = OrtBackend(bundle, provider, threads)
        logits, _ = trial.try_out(backend)
        counts = backend.node_counts()
    except GptkitError as error:
        return Status(name, True, False, str(error))
    if name != "cpu":
        expected, _ = trial.try_out(OrtBackend(bundle, providers.find("cpu"), threads))
        if not trial.agrees(logits, expected):
            return Status(name, True, False, "Its results disagree with the CPU's.")
    if not counts:
        return Status(name, True, True, "", backend.sessions.form.value)
    totals = {taker: operators.total() for taker, operators in counts.items()}
    share = totals.get(provider.ort_name, 0) / sum(totals.values())
    note = "" if share else "It loads, but leaves every node to the CPU."
    return Status(name, True, share > 0, note, backend.sessions.form.value, share)


def _random_checkpoint() -> Checkpoint:
    sizes = {"vocab_size": 256, "n_positions": 128, "n_embd": 128, "n_layer": 2, "n_head": 2}
    config = Config.from_dict(sizes)
    random = np.random.default_rng(0)
    weights = {
        name: 0.2 * random.standard_normal(shape, np.float32)
        for name, shape in config.weight_shapes().items()
    }
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({chr(n): n for n in range(256)}, []))
    return Checkpoint("random", None, config, weights, tokenizer.to_str(), {})
