"""`gptkit analyze frequency`"""

from pathlib import Path
from typing import Any

import click

from gptkit.cli.analyze.shared import corpus_option, show, study_options


@click.command()
@corpus_option
@click.option(
    "--transform",
    type=click.Choice(["auto", "count", "log"]),
    default="auto",
    show_default=True,
    help="Draw raw counts or log(1 + count) in full. auto takes the log for over 1,000 tokens.",
)
@click.option("--windows", type=int, help="Windows that the lens averages. By default 160, or 32.")
@click.option("--window-length", type=int, help="Tokens in each. By default 48, or 128.")
@click.option("--samples", type=int, help="Tokens to sample with no corpus. By default 16,384.")
@click.option("--seed", default=0, show_default=True, help="For the samples and the windows.")
@study_options
def command(model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Split a lens's bias by token frequency into the unembedding's part and the layers'.

    This estimates a Jacobian lens, which takes minutes. The work is saved, and resumes if
    interrupted. A model of width 384 or less takes fewer and longer windows by default.

    \b
    Example:
      gptkit analyze frequency --corpus book.txt
    """
    from gptkit.analysis import frequency

    given = {name: value for name, value in options.items() if value is not None}
    show(frequency(model, **given), output, as_json)
