"""`gptkit analyze tokens`"""

import sys
from pathlib import Path

import click

from gptkit.cli.analyze.shared import show, study_options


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
        spans = [(label, f"black on {colour}") for label, _, colour in result.spans()]
        Console().print(Text.assemble(*spans), end="\n\n", overflow="fold")
    show(result, output, as_json)
