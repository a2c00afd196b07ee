"""`gptkit analyze tokens`"""

import sys
from itertools import cycle
from pathlib import Path

import click

from gptkit.cli.analyze.shared import show, study_options

# Named colours, since a terminal with only 16 would show the figure's pale ones all as white.
_STYLES = [f"black on bright_{colour}" for colour in ("cyan", "yellow", "green", "magenta")]


@click.command()
@click.argument("text")
@study_options
def command(text: str, model: str, output: Path, as_json: bool) -> None:
    """Show how TEXT is cut into tokens.

    \b
    Example:
      gptkit analyze tokens "The T in GPT stands for"
    """
    from rich.console import Console
    from rich.text import Text

    from gptkit.analysis import tokens

    result = tokens(text, model)
    if sys.stdout.isatty() and not as_json:
        spans = zip(result.labels, cycle(_STYLES))
        Console().print(Text.assemble(*spans), end="\n\n", overflow="fold")
    show(result, output, as_json)
