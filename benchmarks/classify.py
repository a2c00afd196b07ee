"""Time `classify` with four labels against one reading of its prompt.

    python -m benchmarks.classify [-m MODEL] [--precision P]

A reading is the time to a first generated token. In each round the reading and two sets of labels
take turns, on new random prompts. The figures are medians, and the first round is a warm-up.
"""

import json
import statistics
import time
from functools import partial

import click
import numpy as np

import gptkit
from benchmarks.machine import describe_machine
from benchmarks.script import run_script
from gptkit.cli.options import model_option, precision_option, threads_option

LABELS = {
    "short_labels": [" world", " sports", " business", " science"],
    "long_labels": [" world news today", " sports and games", " business and money", " Sci/Tech"],
}


def seconds(clock, work):
    start = clock()
    work()
    return clock() - start


@click.command(help=__doc__)
@model_option
@precision_option
@threads_option
@click.option("--tokens", default=100, show_default=True, help="Of the prompt.")
@click.option("--rounds", default=20, show_default=True)
@click.option("--cpu-time", is_flag=True, help="For a busy machine. Give --threads 1 with it.")
def main(model, precision, threads, tokens, rounds, cpu_time):
    loaded = gptkit.load(model, precision=precision, provider="native", threads=threads)
    timed = partial(seconds, time.process_time if cpu_time else time.perf_counter)
    random = np.random.default_rng(0)
    readings, ratios = [], {name: [] for name in LABELS}
    for _ in range(1 + rounds):
        # The prompts differ, so that none is found in the prefix cache.
        first, *others = random.integers(loaded.tokenizer.size, size=(3, tokens)).tolist()
        readings.append(timed(partial(loaded.generate, first, max_new_tokens=1)))
        for (name, labels), ids in zip(LABELS.items(), others, strict=True):
            ratios[name].append(timed(partial(loaded.classify, [ids], labels)) / readings[-1])
    figures = {
        "precision": loaded.bundle.precision,
        "provider": loaded.provider,
        "reading_ms": round(1000 * statistics.median(readings[1:]), 1),
    }
    for name, labels in LABELS.items():
        lengths = [len(loaded.encode(label)) for label in labels]
        figures[name] = {"tokens": lengths, "ratio": round(statistics.median(ratios[name][1:]), 3)}
    print(json.dumps(figures | {"machine": describe_machine(loaded.backend.threads)}, indent=2))


if __name__ == "__main__":
    run_script(main)
