"""`gptkit analyze lens`"""

from pathlib import Path
from typing import Any

import click

from gptkit.cli.analyze.shared import corpus_option, show, study_options


@click.command()
@click.argument("text")
@click.option(
    "--lens",
    default="logit",
    show_default=True,
    metavar="logit|jacobian|FILE",
    help="The Jacobian lens takes minutes to fit, and is then kept.",
)
@click.option("--token", help="The token whose rank to follow. By default the model's next one.")
@click.option(
    "--regress-frequency",
    type=click.Choice(["lengths", "logits"]),
    help="Take token frequency out of the lengths of the lens's vectors, or out of its logits.",
)
@corpus_option
@study_options
def command(text: str, model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Show what each layer predicts at each position of TEXT.

    \b
    Example:
      gptkit analyze lens "The Eiffel Tower is in the city of" --token " Paris"
    """
    from gptkit.analysis import lens

    show(lens(text, model, **options), output, as_json)
