"""The studies of why one answer came: `saliency` and `trace`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gptkit.cli.analyze.shared import (
    column_option,
    repeated,
    show,
    study_options,
    texts_argument,
)
from gptkit.cli.options import encoding_option

if TYPE_CHECKING:
    from gptkit.analysis.studies.saliency import Saliency


@click.command()
@click.argument("text")
@click.option("--answer", metavar="TOKEN", help="The token to explain. By default the likeliest.")
@click.option("--foil", metavar="TOKEN", help="Explain why the answer comes, and not this token.")
@study_options
def saliency(
    text: str, answer: str | None, foil: str | None, model: str, output: Path, as_json: bool
) -> None:
    """Score each token of TEXT for its effect on the next token, by integrated gradients.

    \b
    Example:
      gptkit analyze saliency "The keys to the cabinet" --answer " are" --foil " is"
    """
    from gptkit import analysis

    result = analysis.saliency(text, model, answer=answer, foil=foil)
    if sys.stdout.isatty() and not as_json:
        _print_shaded(result)
    show(result, output, as_json)


def _print_shaded(result: "Saliency") -> None:
    """In the figure's colours, or the nearest that the terminal has."""
    from matplotlib.colors import to_hex
    from rich.console import Console
    from rich.text import Text

    from gptkit.analysis.figures.grid import INK_ON_TINTS, TINTS

    text, largest = Text(), result.largest
    for characters, score in result.spans():
        tint = TINTS((1 + score / largest) / 2)
        text.append(characters, f"{INK_ON_TINTS} on {to_hex(tint)}")
    Console().print(text, end="\n\n", soft_wrap=True)


@click.command()
@texts_argument
@repeated("--subject", "WORDS", "What the fact is about: a part of TEXT, or what fills its {}.")
@repeated("--answer", "TOKEN", "The next token, for all facts or each. By default the likeliest.")
@click.option(
    "--facts", metavar="FILE", help="A table with the columns prompt, subject and answer."
)
@encoding_option
@column_option("prompt", "The column of --facts that has the prompts.")
@column_option("subject", "The column of subjects.")
@column_option("answer", "The column of answers.")
@repeated("--target", "PART", "Restore only residual, mlp or attention. Repeats. By default all.")
@click.option(
    "--window",
    type=int,
    help="Blocks whose MLPs or attention are restored together. By default about a fifth.",
)
@click.option(
    "--noise",
    default=3.0,
    show_default=True,
    help="The size of the noise, in standard deviations of the embedding.",
)
@click.option(
    "--samples", default=10, show_default=True, help="Draws of the noise to average over."
)
@click.option("--seed", default=0, show_default=True, help="The seed of the noise.")
@study_options
def trace(texts: list[str] | None, model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Trace a fact: add noise to its subject, then restore each state in turn.

    Several facts are averaged by each token's role, such as the subject's last.

    \b
    Examples:
      gptkit analyze trace "The Space Needle is in downtown" \\
        --subject "The Space Needle" --answer " Seattle"
      gptkit analyze trace --facts examples/facts.csv --samples 3
    """
    from gptkit import analysis

    result = analysis.trace(texts, model, **options)
    show(result, output, as_json, rows=len(result.tokens))
