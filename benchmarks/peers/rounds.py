"""Run the timed work. Contenders stay loaded, and take turns, so that drift hits them all alike."""

import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.machine import busy_cores
from benchmarks.peers.bandwidth import bytes_a_token, read_bandwidth
from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.models import Models, run
from benchmarks.peers.results import Results
from benchmarks.peers.texts import Texts
from benchmarks.peers.works import DECODE_TOKENS, PREFILL_TOKENS, WORKS, Trial, Workload, cold_start
from gptkit.base.progress import log
from gptkit.bench.worker import Worker
from gptkit.bundle import Bundle
from gptkit.bundle.layout import TWIN_WEIGHTS

MB = 1e6
_WARM_UP_TOKENS = 4
_PLAIN = "gptkit-fp32-plain"


def run_rounds(
    results: Results,
    models: Models,
    texts: Texts,
    names: Collection[str],
    groups: Collection[str],
    rounds: int,
    repeats: int,
) -> None:
    """Work that depends on the prompt runs `rounds` times, and the rest `repeats` times."""
    works = {
        figure: work
        for figure, work in WORKS.items()
        if work.group in groups and any(work.takes(CONTENDERS[name]) for name in names)
    }
    with ExitStack() as stack:
        workers: dict[tuple[str, int], Worker] = {}

        def trial(name: str, work: Workload, turn: int, most_tokens: int = DECODE_TOKENS) -> Trial:
            threads = 1 if work.one_thread else results.threads
            start = partial(models.start, CONTENDERS[name], threads)
            if (name, threads) not in workers:
                workers[name, threads] = stack.enter_context(start())
            return Trial(workers[name, threads], start, texts, turn, most_tokens)

        for name in names:
            log.info("Loading %s", name)
            if "memory" in groups:
                _measure_memory(results, name, trial(name, WORKS["decode"], -1))
            for work in works.values():
                if work.takes(CONTENDERS[name]) and work.measure is not cold_start:
                    work.measure(trial(name, work, -1, _WARM_UP_TOKENS))

        for turn in range(
            max(rounds if work.varied else repeats for work in works.values()) if works else 0
        ):
            results.bandwidth.append(read_bandwidth(results.threads) / MB)
            for figure, work in works.items():
                if turn >= (rounds if work.varied else repeats):
                    continue
                log.info("Round %d: %s", turn + 1, figure)
                results.busy_cores.append(busy_cores())
                tokens = {}
                for name in list(names)[:: -1 if turn % 2 else 1]:
                    if work.takes(CONTENDERS[name]):
                        value, tokens[name] = work.measure(trial(name, work, turn))
                        results.add(figure, name, value)
                if figure == "decode":
                    _compare_tokens(results, tokens)

    for name in names:
        if WORKS["late"].takes(CONTENDERS[name]):
            results.add(
                "read_a_token", name, bytes_a_token(Bundle(models.path(CONTENDERS[name]))) / MB
            )


def _measure_memory(results: Results, name: str, trial: Trial) -> None:
    """A process's peak only grows, so these must be its first two jobs."""
    jobs = {
        "memory": (trial.texts.prompt(trial.turn), DECODE_TOKENS),
        "memory_prefill": (trial.texts.long[:PREFILL_TOKENS], 1),
    }
    for figure, (prompt, count) in jobs.items():
        results.add(figure, name, trial.worker.call("generate", [prompt], count).peak_memory / MB)


def _compare_tokens(results: Results, tokens: Mapping[str, object]) -> None:
    for name in tokens:
        if CONTENDERS[name].exact and _PLAIN in tokens:
            results.add("same_tokens", name, float(tokens[name] == tokens[_PLAIN]))


def time_exports(results: Results, models: Models, names: Collection[str]) -> None:
    """Each exporter's own command, once, from the downloaded checkpoint."""
    twin = {Path(TWIN_WEIGHTS).name, "twin.onnx"}
    for name in ("optimum", "gptkit-fp32"):
        if name not in names:
            continue
        log.info("Exporting with %s", name)
        with tempfile.TemporaryDirectory(dir=models.folder) as scratch:
            command = models.conversion(CONTENDERS[name], Path(scratch, "model"))
            start = time.perf_counter()
            run(command)
            results.add("export", name, time.perf_counter() - start)
            files = [file for file in Path(scratch).rglob("*") if file.is_file()]
            for figure, skipped in (("size", set()), ("size_without_twin", twin)):
                size = sum(file.stat().st_size for file in files if file.name not in skipped)
                results.add(figure, name, size / MB)
