"""Time the first token of a dialogue's second turn against that of its first.

    python -m benchmarks.turns [-m MODEL] [--precision P]

The first turn reads `--history` random tokens and replies. The second has all that and a new
message. Each round has other tokens, and the first round is a warm-up.
"""

import json
import statistics
import time

import click
import numpy as np

import gptkit
from benchmarks.machine import describe_machine
from benchmarks.script import run_script
from gptkit.cli.options import model_option, precision_option, threads_option

MESSAGE_TOKENS = 20


def turn(model, ids, count):
    """The seconds to the first piece of text, and the dialogue with its reply."""
    start = time.perf_counter()
    pieces = model.stream(ids, max_new_tokens=count, ignore_eos=True)
    next(pieces)
    seconds = time.perf_counter() - start
    *_, last = pieces
    return seconds, ids + last.completion.token_ids


@click.command(help=__doc__)
@model_option
@precision_option
@threads_option
@click.option("--history", default=800, show_default=True, help="Tokens of the first turn.")
@click.option("--rounds", default=5, show_default=True)
def main(model, precision, threads, history, rounds):
    loaded = gptkit.load(model, precision=precision, provider="native", threads=threads)
    random, times = np.random.default_rng(0), []
    for number in range(1 + rounds):
        ids = random.integers(loaded.tokenizer.size, size=history + MESSAGE_TOKENS).tolist()
        # Replies of several lengths leave more or less of the history in the cache's last block.
        first, dialogue = turn(loaded, ids[:history], 1 + 3 * number)
        second, _ = turn(loaded, dialogue + ids[history:], 8)
        times.append((first, second))
    firsts, seconds = zip(*times[1:], strict=True)
    shares = [second / first for first, second in times[1:]]
    figures = {
        "precision": loaded.bundle.precision,
        "first_ms": round(1000 * statistics.median(firsts), 1),
        "second_ms": round(1000 * statistics.median(seconds), 1),
        "share": round(statistics.median(shares), 3),
        "worst_share": round(max(shares), 3),
    }
    print(json.dumps(figures | {"machine": describe_machine(loaded.backend.threads)}, indent=2))


if __name__ == "__main__":
    run_script(main)
