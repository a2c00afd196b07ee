"""The options of the studies that take prompts with their answers, or an SAE."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from gptkit.cli.options import encoding_option


def _or_none(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> Any:
    return list(values) or None


def repeated(name: str, metavar: str, help: str) -> Callable[..., Any]:
    """An option that arrives as a list, or as None."""
    return click.option(name, metavar=metavar, multiple=True, callback=_or_none, help=help)


texts_argument = click.argument("texts", metavar="[TEXT]...", nargs=-1, callback=_or_none)
prompts_argument = click.argument("prompts", metavar="[CLEAN CORRUPTED]...", nargs=-1)
_pairs = click.option(
    "--pairs",
    metavar="FILE",
    help="A table of prompts, with the columns clean, corrupted, answer and foil as needed.",
)
centre_option = click.option(
    "--centre/--no-centre",
    default=None,
    help="Whether the SAE reads states less their mean. By default, as its cfg.json implies.",
)
SAE_HELP = "An SAE in SAELens's format: a folder, or owner/repository/folder on the Hub."


def pairs_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """--pairs and --encoding."""
    return _pairs(encoding_option(command))


def _column(role: str, help: str) -> Callable[..., Any]:
    return click.option(f"--{role}-column", metavar="NAME", help=help)


def task_options(answer: str, foil: str, paired: bool = False) -> Callable[..., Any]:
    """--answer and --foil, with their defaults described, and --pairs with its columns."""
    answers = repeated(
        "--answer",
        "TOKEN",
        f"One for all prompts, or one each. By default {answer}. A set of tokens, such as "
        """'[" is", " was"]' or 33..99, measures probabilities in place of logits.""",
    )
    foils = repeated("--foil", "TOKEN", f"The token or set to compare it with. By default {foil}.")
    cleans = _column("clean", "The column of --pairs that has the clean prompts.")
    twins = [_column("corrupted", "The one that has the corrupted prompts.")] if paired else []
    tokens = [
        _column("answer", "The one that has the answers: as ids, if its name ends in _idx or _id."),
        _column("foil", "The one that has the foils, likewise."),
    ]

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed([answers, foils, pairs_option, cleans, *twins, *tokens]):
            command = option(command)
        return command

    return add


pair_options = task_options(
    "the likeliest after CLEAN", "the likeliest after CORRUPTED", paired=True
)


def in_pairs(prompts: Sequence[str]) -> tuple[list[str] | None, list[str] | None]:
    """The clean prompts, and the corrupted ones."""
    if len(prompts) % 2 and len(prompts) > 1:
        raise click.UsageError(
            f"Prompts come in pairs, and there are {len(prompts)}. Put each one in quotes."
        )
    return list(prompts[::2]) or None, list(prompts[1::2]) or None
