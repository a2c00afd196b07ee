"""Load both servers in turn, round after round, and compare them within each round."""

import json
import pydoc_data.topics
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np

import gptkit
from benchmarks.environments import llama_server
from benchmarks.machine import busy_cores, describe_machine, disturbance
from benchmarks.markdown import table
from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.models import Models, version_of
from benchmarks.script import Names, output_option, run_script
from benchmarks.serving.fairness import SAMPLES, Wait, wait_in_crowd
from benchmarks.serving.load import Request, run_load
from benchmarks.serving.servers import gptkit_command, llama_command, started
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.progress import log
from gptkit.runtime.cores import thread_count

OURS, THEIRS, BATCH = "gptkit int8", "llama.cpp Q8_0", "`generate_batch`, no server"


@dataclass(frozen=True)
class Load:
    clients: int
    requests: int  # in a round
    prompt: tuple[int, int] = (16, 16)  # the fewest and most tokens
    answer: tuple[int, int] = (64, 64)

    def draw(self, text: Iterator[int], chance: random.Random) -> list[Request]:
        """Each prompt is the next stretch of `text`, so that no cache of prompts helps."""
        return [
            Request(list(islice(text, chance.randint(*self.prompt))), chance.randint(*self.answer))
            for _ in range(self.requests)
        ]


LOADS = {
    "1": Load(1, 8),
    "4": Load(4, 16),
    "16": Load(16, 64),
    "16-mixed": Load(16, 48, prompt=(8, 128), answer=(16, 112)),
}


@click.command()
@click.option("--loads", type=Names(LOADS), default="*", help=f"Some of {', '.join(LOADS)}.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--threads", type=int, help="By default, the cores that this process may use.")
@click.option("--bundle", type=click.Path(path_type=Path), help="GPT-2 in int8, if you have it.")
@click.option(
    "--llama-server",
    "program",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="A build of your own. By default it is compiled, which takes about half an hour.",
)
@output_option
def main(
    loads: list[str],
    rounds: int,
    threads: int | None,
    bundle: Path | None,
    program: Path | None,
    output: Path,
) -> None:
    """Tokens a second, and the time to the first, for GPT-2 behind each server."""
    threads = thread_count(threads)
    models = Models(DEFAULT_MODEL, [bundle] if bundle else [])
    bundle, gguf = (models.path(CONTENDERS[name]) for name in ("gptkit-int8", "llama-q8"))
    model = gptkit.load(bundle, provider="native", threads=threads)
    program = program or llama_server(version_of("llama.cpp"))
    slots = max(load.clients for load in LOADS.values())
    commands = {
        OURS: gptkit_command(bundle, threads),
        THEIRS: llama_command(program, gguf, threads, slots, model.config.n_positions),
    }
    prose = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    text, chance = cycle(model.encode(prose)), random.Random(0)
    speeds: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in loads}
    firsts: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in loads}
    checks, crowded = [], []

    with ExitStack() as running:
        ports = {name: running.enter_context(started(words)) for name, words in commands.items()}
        warm_up = Load(slots, slots, answer=(8, 8)).draw(text, chance)
        for port in ports.values():
            run_load(port, warm_up, slots)
            run_load(port, warm_up[:2], 1)
        _batch_speed(model, warm_up, slots)
        for turn in range(rounds):
            for name in loads:
                load = LOADS[name]
                requests = load.draw(text, chance)
                checks.append(busy_cores())
                for server in sorted(ports, reverse=turn % 2 == 1):
                    speed, waits = run_load(ports[server], requests, load.clients)
                    speeds[name][server].append(speed)
                    firsts[name][server] += waits
                if name == "16":
                    speeds[name][BATCH].append(_batch_speed(model, requests, load.clients))
                latest = ", ".join(f"{who} {x[-1]:.0f}" for who, x in speeds[name].items())
                log.info("Round %d, load %s: %s tokens/s", turn + 1, name, latest)
            crowd, single = Load(1, 2).draw(text, chance)
            crowded.append(wait_in_crowd(ports[OURS], crowd, single.prompt))

    about = describe_machine(threads)
    page = "\n\n".join(
        [_table(speeds, firsts), _fairness(crowded), f"{about}.", *disturbance(checks)]
    )
    results = {"about": about, "tokens_per_second": speeds, "first_token_seconds": firsts}
    results["one_token_in_a_crowd"] = [wait._asdict() for wait in crowded]
    (output / "serving.json").write_text(json.dumps(results))
    (output / "serving.md").write_text(page + "\n")
    print(page)


def _batch_speed(model: gptkit.Model, requests: list[Request], size: int) -> float:
    start, tokens = time.perf_counter(), 0
    for first in range(0, len(requests), size):
        prompts = [request.prompt for request in requests[first : first + size]]
        done = model.generate_batch(prompts, max_new_tokens=requests[0].tokens, ignore_eos=True)
        tokens += sum(len(each.token_ids) for each in done)
    return tokens / (time.perf_counter() - start)


def _fairness(waits: list[Wait]) -> str:
    steps, seconds = max(x.steps for x in waits), np.median([x.seconds for x in waits])
    return (
        f"With one request of `n={SAMPLES}` running, another's single token took at most {steps} "
        f"steps of the scheduler (the target is 3), and a median of {1000 * seconds:.0f} ms."
    )


def _table(
    speeds: dict[str, dict[str, list[float]]], firsts: dict[str, dict[str, list[float]]]
) -> str:
    rows = []
    for load, by_server in speeds.items():
        for server, own in by_server.items():
            ratio = np.median(np.divide(by_server[OURS], own))
            waits = firsts[load].get(server)
            times = [f"{1000 * np.percentile(waits, p):.0f}" if waits else None for p in (50, 99)]
            lead = None if server == OURS else f"{ratio:.2f}"
            rows.append([load, server, f"{np.median(own):,.0f}", lead, *times])
    header = ["Clients", "Server", "Tokens/s", "gptkit's ratio", "First token, median ms", "99%"]
    return table(header, rows)


if __name__ == "__main__":
    run_script(main)
