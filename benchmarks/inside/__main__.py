"""Time gptkit and TransformerLens on the same jobs with GPT-2 small, and compare their values.

    python -m benchmarks.inside

Each runs in a process of its own, on the CPU, and they take turns. All is in fp32, but for gptkit's
side of `hook-int8`. The first run installs TransformerLens in `.envs/`.
"""

import json
from contextlib import ExitStack
from dataclasses import asdict, dataclass

import click
import numpy as np
from huggingface_hub import snapshot_download

from benchmarks import markdown
from benchmarks.environments import ROOT, TRANSFORMER_LENS
from benchmarks.inside import ioi
from benchmarks.machine import busy_cores, describe_machine, disturbance
from benchmarks.script import Names, output_option, run_script
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.progress import log
from gptkit.bench.spread import Spread
from gptkit.bench.worker import Worker
from gptkit.export.first_use import open_bundle
from gptkit.runtime.cores import usable_cores

TOLERANCE = 1e-3  # of the largest value

IDS = np.random.default_rng(0).integers(50_000, size=128).tolist()
CAPTURED = [
    f"blocks.{layer}.{kind}"
    for layer in range(12)
    for kind in ("attn.hook_z", "attn.hook_pattern", "mlp.hook_post")
]
CLEAN = "When John and Mary went to the shops, John gave the bag to"
LATE = "When John and Mary went to the shops, Mary gave the bag to"
# gptkit skips the positions before the first difference, so this is its worst case.
EARLY = "After John and Mary went to the shops, Mary gave the bag to"
EARLY_PAIRS = [text.replace(">When", ">Once").replace(">After", ">Once") for text in ioi.CORRUPTED]
# A hook projects this direction out of the middle layer, for 64 greedy tokens after 14.
DIRECTION = np.random.default_rng(0).choice([-1, 1], 768) / np.sqrt(768)
HOOKED = CLEAN, 64, "blocks.6.hook_resid_pre", DIRECTION.tolist()


@dataclass(frozen=True)
class TimedJob:
    title: str
    method: str
    arguments: tuple
    rounds: int
    target: float | None = None  # gptkit's time as a share of the other's
    fresh: bool = False  # from the start of a new process
    tolerance: float = TOLERANCE
    compared: int | None = None  # how many of the first values must agree. By default all


JOBS = {
    "start": TimedJob("Process start to first states", "states", (IDS[:16],), 3, 0.25, fresh=True),
    "states": TimedJob("All states of 128 tokens", "states", (IDS,), 9, 0.4),
    "states-only": TimedJob("The same, against `stop_at_layer`", "states_only", (IDS,), 9),
    "states-logits": TimedJob("The same, both with all logits", "states_and_logits", (IDS,), 9),
    "capture": TimedJob("Every block's z, pattern and MLP", "capture", (IDS, CAPTURED), 9, 0.6),
    "capture-only": TimedJob(
        "The same, against `stop_at_layer`", "capture_only", (IDS, CAPTURED), 9
    ),
    "capture-logits": TimedJob(
        "The same, both with all logits", "capture_and_logits", (IDS, CAPTURED), 9, 0.6
    ),
    "patch": TimedJob("Patching sweep", "patch", (CLEAN, LATE, " Mary", " John"), 1, 0.25),
    "patch-early": TimedJob(
        "The same, first token changed", "patch", (CLEAN, EARLY, " Mary", " John"), 1, 0.25
    ),
    "heads": TimedJob(
        "144 heads, eight pairs", "heads", (ioi.CLEAN, ioi.CORRUPTED, ioi.TOKENS), 1, 0.25
    ),
    "heads-early": TimedJob(
        "The same, first word changed", "heads", (ioi.CLEAN, EARLY_PAIRS, ioi.TOKENS), 1
    ),
    "lens": TimedJob("Logit lens, 14 tokens", "lens", (CLEAN,), 3),
    "hook": TimedJob("64 new tokens with a hook", "hooked", HOOKED, 5, 0.5),
    # int8 may write another text, so only the prompt's values are compared.
    "hook-int8": TimedJob(
        "The same, gptkit in int8", "hooked_int8", HOOKED, 5, 0.25, tolerance=0.1, compared=13
    ),
}


def starters(model, int8_model, threads):
    """A way to start each side. Neither will touch the network."""
    bundle = open_bundle(model).folder
    int8 = open_bundle(int8_model, "int8").folder if int8_model else None
    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
    snapshot_download(DEFAULT_MODEL, allow_patterns=files)
    python = TRANSFORMER_LENS.python()
    variables = {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"}
    variables |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    ours = {"bundle": bundle, "int8": int8, "threads": threads}
    theirs = {"checkpoint": DEFAULT_MODEL, "threads": threads}
    return (
        lambda: Worker(f"{__package__}.with_gptkit:GptkitJobs", ours, variables=variables),
        lambda: Worker(
            f"{__package__}.with_transformer_lens:TransformerLensJobs", theirs, python, variables
        ),
    )


def measure(job, starts, workers):
    """Each side's seconds, and how far their values differ."""
    seconds, values = ([], []), [None, None]
    for _ in range(job.rounds):
        for side in (0, 1):
            if job.fresh:
                with starts[side]() as worker:
                    reply = worker.call(job.method, *job.arguments)
            else:
                reply = workers[side].call(job.method, *job.arguments)
            seconds[side].append(reply.age if job.fresh else reply.seconds)
            values[side] = reply.value
    return Spread.of(seconds[0]), Spread.of(seconds[1]), difference(job, *values)


def difference(job, ours, theirs):
    """The largest, over the largest value. In a list of arrays, that of the worst."""
    if isinstance(ours, list):
        return float(np.max([difference(job, *pair) for pair in zip(ours, theirs, strict=True)]))
    if ours.shape != theirs.shape:
        raise click.ClickException(f"{job.title}: the shapes differ, {ours.shape, theirs.shape}.")
    ours, theirs = ours[: job.compared], theirs[: job.compared]
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


@click.command(help=__doc__)
@click.option("--jobs", type=Names(JOBS), default="*", help=f"Some of {', '.join(JOBS)}.")
@click.option("--model", default=DEFAULT_MODEL, help="A bundle of GPT-2 small, to save an export.")
@click.option("--int8-model", default=DEFAULT_MODEL, help="The same in int8.")
@click.option("--threads", type=click.IntRange(1, 1024), default=usable_cores)
@output_option
def main(jobs, model, int8_model, threads, output):
    starts = starters(model, int8_model if "hook-int8" in jobs else None, threads)
    results, rows, checks = {}, [], []
    with ExitStack() as stack:
        workers = [stack.enter_context(start()) for start in starts]
        for worker in workers:  # this also warms the disk cache and compiles the modules
            worker.call("lens", CLEAN)
            worker.call("states_and_logits", IDS)
            worker.call("capture", IDS, CAPTURED)
        for name in jobs:
            job = JOBS[name]
            log.info(job.title)
            checks.append(busy_cores())
            ours, theirs, apart = measure(job, starts, workers)
            share = ours.median / theirs.median
            results[name] = {
                "gptkit": asdict(ours),
                "transformer_lens": asdict(theirs),
                "difference": apart,
            }
            verdict = (
                job.target and f"{job.target:.0%}, {'met' if share <= job.target else 'missed'}"
            )
            rows.append((job.title, ours, theirs, f"{share:.1%}", verdict, f"{apart:.0e}"))

    machine = describe_machine(threads)
    (output / "inside.json").write_text(json.dumps({"machine": machine, **results}, indent=2))
    header = ("Job", "gptkit, s", "TransformerLens, s", "Share", "Target", "Difference")
    click.echo("\n\n".join([machine, *disturbance(checks), markdown.table(header, rows)]))
    if not all(result["difference"] < JOBS[name].tolerance for name, result in results.items()):
        raise click.ClickException("The two disagree, so the times compare nothing.")


if __name__ == "__main__":
    run_script(main)
