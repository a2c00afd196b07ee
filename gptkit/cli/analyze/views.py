"""The views of one text: `lens`, `attention` and `surprise`."""

from pathlib import Path
from typing import Any

import click

from gptkit.cli.analyze.shared import corpus_option, show, study_options
from gptkit.cli.options import stride_option


@click.command()
@click.argument("text")
@click.option(
    "--lens",
    default="logit",
    show_default=True,
    metavar="logit|jacobian|FILE",
    help="The kind of lens, or a saved one. A Jacobian lens is slow to fit, and is then cached.",
)
@click.option("--token", help="The token whose rank to follow. By default the model's next one.")
@click.option(
    "--regress-frequency",
    type=click.Choice(["lengths", "logits"]),
    help="Take token frequency out of the lengths of the lens's vectors, or out of its logits.",
)
@corpus_option
@study_options
def lens(text: str, model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Show what each layer predicts at each position of TEXT.

    \b
    Example:
      gptkit analyze lens "The Eiffel Tower is in the city of" --token " Paris"
    """
    from gptkit import analysis

    show(analysis.lens(text, model, **options), output, as_json)


@click.command()
@click.argument("text")
@click.option("--layer", type=int, help="The block of the head to draw in detail, from 0.")
@click.option(
    "--head", type=int, help="Its number in that block. By default the best previous-token head."
)
@study_options
def attention(
    text: str, layer: int | None, head: int | None, model: str, output: Path, as_json: bool
) -> None:
    """Draw every head's attention over TEXT, and score the heads.

    \b
    Example:
      gptkit analyze attention "Then Quibbleton met Zarvox, and Quibbleton met" --layer 5 --head 5
    """
    from gptkit import analysis

    show(analysis.attention(text, model, layer=layer, head=head), output, as_json)


@click.command()
@click.argument("text")
@stride_option
@study_options
def surprise(text: str, stride: int | None, model: str, output: Path, as_json: bool) -> None:
    """Shade each token of TEXT by how little the model expected it.

    For a file, use `gptkit score FILE --html PAGE`.

    \b
    Example:
      gptkit analyze surprise "The cat sat on the photosynthesis."
    """
    from gptkit import analysis

    show(analysis.surprise(text, model, stride=stride), output, as_json)
