"""`gptkit analyze saliency`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gptkit.cli.analyze.shared import show, study_options

if TYPE_CHECKING:
    from gptkit.analysis.studies.saliency import Saliency


@click.command()
@click.argument("text")
@click.option("--answer", metavar="TOKEN", help="The token to explain. By default the likeliest.")
@click.option("--foil", metavar="TOKEN", help="Explain why the answer comes, and not this token.")
@study_options
def command(
    text: str, answer: str | None, foil: str | None, model: str, output: Path, as_json: bool
) -> None:
    """Shade each token of TEXT by its part in what comes next, by integrated gradients.

    \b
    Example:
      gptkit analyze saliency "The keys to the cabinet" --answer " are" --foil " is"
    """
    from gptkit.analysis import saliency

    result = saliency(text, model, answer=answer, foil=foil)
    if sys.stdout.isatty() and not as_json:
        _print_shaded(result)
    show(result, output, as_json)


def _print_shaded(result: "Saliency") -> None:
    """In the figure's colours, or the nearest that the terminal has."""
    from matplotlib.colors import to_hex
    from rich.console import Console
    from rich.text import Text

    from gptkit.analysis.figures.grid import SHADES, ink_on

    text, largest = Text(), result.largest
    for characters, score in result.spans():
        shade = score / largest
        text.append(characters, f"{to_hex(ink_on(shade))} on {to_hex(SHADES((1 + shade) / 2))}")
    Console().print(text, end="\n\n", soft_wrap=True)
