"""`gptkit analyze attention`"""

from pathlib import Path

import click

from gptkit.cli.analyze.shared import show, study_options


@click.command()
@click.argument("text")
@click.option("--layer", type=int, help="The block of the head to draw in detail, from 0.")
@click.option("--head", type=int, help="That head. By default the best previous-token head.")
@study_options
def command(
    text: str, layer: int | None, head: int | None, model: str, output: Path, as_json: bool
) -> None:
    """Draw every head's attention over TEXT, and score the heads.

    \b
    Example:
      gptkit analyze attention "Then Quibbleton met Zarvox, and Quibbleton met" --layer 5 --head 5
    """
    from gptkit.analysis import attention

    show(attention(text, model, layer=layer, head=head), output, as_json)
