"""`gptkit bench`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from gptkit.base.defaults import PRECISIONS
from gptkit.base.errors import GptkitError
from gptkit.cli import options as shared
from gptkit.cli.output import print_json, print_table, print_text

if TYPE_CHECKING:
    from gptkit.bench.suite import Timing


@click.command("bench")
@shared.model_option
@click.option(
    "--provider",
    "providers",
    multiple=True,
    metavar="NAME",
    help="May be repeated. By default, each that `gptkit providers` lists.",
)
@click.option(
    "--precision",
    "precisions",
    multiple=True,
    type=click.Choice(PRECISIONS),
    help="May be repeated. By default a bundle's own, else all.",
)
@click.option("--prompt-tokens", type=int, help="The length of the prefill. By default, 512.")
@click.option("-n", "--new-tokens", type=int, help="Tokens to decode. By default, 64.")
@click.option("--rounds", type=int, default=3, show_default=True, help="Runs of each measurement.")
@click.option("--no-speculate", is_flag=True, help="Decode one token a pass.")
@shared.threads_option
@shared.json_option
def command(
    model: str,
    providers: tuple[str, ...],
    precisions: tuple[str, ...],
    no_speculate: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Time loading, prefill and decoding on each provider and in each precision.

    Each round runs in a fresh process and warms up first. The output is checked against the
    CPU's in fp32, and a wrong one makes the command fail.

    \b
    Examples:
      gptkit bench --precision fp32 --precision int8
      gptkit bench -m models/gpt2 --provider cpu --threads 1 --json
    """
    from gptkit.bench.suite import Settings, benchmark

    settings = Settings(speculate=not no_speculate, **options)
    results = []
    for result in benchmark(model, providers, precisions, settings):
        results.append(result)
        if as_json:
            print_json(asdict(result))
    if not as_json:
        _show(results)
    if wrong := [_name(result) for result in results if result.status == "wrong"]:
        raise GptkitError(
            f"The output of {' and '.join(wrong)} is wrong. Use another provider or precision."
        )
    if all(result.status == "skipped" for result in results):
        raise GptkitError(f"Nothing could be timed. {results[0].reason}")


def _show(results: list["Timing"]) -> None:
    timed = [result for result in results if result.status != "skipped"]
    if timed:
        header = ["", "Load s", "First token s", "Prefill tok/s", "Decode tok/s", "Peak MB"]
        print_table([*header, "KL", "Top-1"], map(_row, timed))
        print_text(
            f"\nMedians (lowest-highest). Prefill reads {timed[0].prompt_tokens} tokens, and "
            f"decoding writes {timed[0].new_tokens}. KL and top-1 compare with the CPU in "
            f"{timed[0].reference}."
        )
    for result in results:
        if result.reason:
            print_text(f"{result.status.capitalize()}: {_name(result)}. {result.reason}")


def _row(result: "Timing") -> list[object]:
    return [
        _name(result),
        result.load_seconds,
        result.first_token_seconds,
        result.prefill_tokens_per_second,
        result.decode_tokens_per_second,
        result.peak_memory_mb,
        "not finite" if result.kl is None else f"{result.kl:.4f}",
        f"{result.top1:.0%}",
    ]


def _name(result: "Timing") -> str:
    return " ".join(filter(None, (result.provider, result.precision)))
