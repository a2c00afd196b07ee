"""The studies of prompts with their answers: `attribute`, `patch` and `circuit`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from gptkit.cli.analyze.shared import (
    column_option,
    pairs_option,
    repeated,
    show,
    study_options,
    texts_argument,
)

_prompts_argument = click.argument("prompts", metavar="[CLEAN CORRUPTED]...", nargs=-1)


def _task_options(answer: str, foil: str, paired: bool = False) -> Callable[..., Any]:
    """--answer and --foil, with their defaults described, and --pairs with its columns."""
    answers = repeated(
        "--answer",
        "TOKEN",
        f"The token that should follow: one for all prompts, or one for each. By default "
        f" {answer}. A set of tokens, such as "
        """'[" is", " was"]' or 33..99, measures probabilities in place of logits.""",
    )
    foils = repeated("--foil", "TOKEN", f"The token or set to compare it with. By default {foil}.")
    cleans = column_option("clean", "The column of --pairs that has the clean prompts.")
    corrupted = [column_option("corrupted", "The column of corrupted prompts.")] if paired else []
    tokens = [
        column_option("answer", "The column of answers: token ids, if it ends in _idx or _id."),
        column_option("foil", "The column of foils, read in the same way."),
    ]

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed([answers, foils, pairs_option, cleans, *corrupted, *tokens]):
            command = option(command)
        return command

    return add


_pair_options = _task_options(
    "the likeliest after CLEAN", "the likeliest after CORRUPTED", paired=True
)


def _in_pairs(prompts: Sequence[str]) -> tuple[list[str] | None, list[str] | None]:
    """The clean prompts, and the corrupted ones."""
    if len(prompts) % 2 and len(prompts) > 1:
        raise click.UsageError(
            f"Prompts come in pairs, and there are {len(prompts)}. Put each one in quotes."
        )
    return list(prompts[::2]) or None, list(prompts[1::2]) or None


@click.command()
@texts_argument
@_task_options("the likeliest next token", "the likeliest other one")
@study_options
def attribute(texts: list[str], model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Split the logit difference between an answer and a foil among the heads and MLPs.

    \b
    Examples:
      gptkit analyze attribute "The Eiffel Tower is in" --answer " Paris" --foil " Rome"
      gptkit analyze attribute --pairs pairs.csv
    """
    from gptkit import analysis

    show(analysis.attribute(texts, model, **options), output, as_json, rows=20)


@click.command()
@_prompts_argument
@_pair_options
@click.option(
    "--target",
    type=click.Choice(["residual", "attention", "mlp", "heads", "queries", "keys", "values"]),
    help="What to patch: the first three by position, the rest by head. By default residual.",
)
@click.option(
    "--ablate",
    type=click.Choice(["zero", "mean"]),
    help="Remove each part from CLEAN instead, which may then stand alone.",
)
@repeated("--to", "HEAD", "Patch only each head's path to 9.6, 9.6.q (or k, v) or logits. Repeats.")
@study_options
def patch(prompts: list[str], model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Patch each part of CLEAN into CORRUPTED, to find those that carry the answer.

    The two prompts of a pair must have as many tokens.

    \b
    Examples:
      gptkit analyze patch --answer " Mary" --foil " John" \\
        "When John and Mary went to the shops, John gave the bag to" \\
        "When John and Mary went to the shops, Mary gave the bag to"
      gptkit analyze patch --pairs pairs.csv --target heads
      gptkit analyze patch --pairs pairs.csv --to 9.9.q --to 9.6.q
    """
    from gptkit import analysis

    show(analysis.patch(*_in_pairs(prompts), model, **options), output, as_json)


@click.command()
@_prompts_argument
@_pair_options
@click.option("--test-pairs", metavar="FILE", help="A table like --pairs, to test the circuit on.")
@click.option(
    "--hold-out",
    type=float,
    metavar="SHARE",
    help="Test it on this share of the pairs instead. By default 0.25, of 16 pairs or more.",
)
@click.option(
    "--edges", type=int, help="Edges in the circuit. By default, enough for 80% of the effect."
)
@click.option(
    "--steps", type=int, help="Steps of the integrated gradients. By default 5, or more if needed."
)
@study_options
def circuit(prompts: list[str], model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Find the edges between heads and MLPs that carry a task, and check them by patching.

    \b
    Examples:
      gptkit analyze circuit --pairs pairs.csv
      gptkit analyze circuit --pairs pairs.csv --test-pairs others.csv
    """
    from gptkit import analysis

    show(analysis.circuit(*_in_pairs(prompts), model, **options), output, as_json, rows=30)
