"""`gptkit analyze surprise`"""

from pathlib import Path

import click

from gptkit.cli.analyze.shared import show, study_options


@click.command()
@click.argument("text")
@click.option("--stride", type=int, help="Tokens between windows. By default half the context.")
@study_options
def command(text: str, stride: int | None, model: str, output: Path, as_json: bool) -> None:
    """Shade each token of TEXT by how little the model expected it.

    For a file, use `gptkit score FILE --html PAGE`.

    \b
    Example:
      gptkit analyze surprise "The cat sat on the photosynthesis."
    """
    from gptkit.analysis import surprise

    show(surprise(text, model, stride=stride), output, as_json)
