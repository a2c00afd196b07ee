"""`gptkit analyze neighbors`"""

from pathlib import Path

import click

from gptkit.cli.analyze.shared import show, study_options


@click.command()
@click.argument("word")
@click.option(
    "--space",
    type=click.Choice(["embedding", "unembedding"]),
    default="embedding",
    show_default=True,
    help="The matrix whose rows are compared.",
)
@click.option("--top", default=15, show_default=True, help="How many tokens to list.")
@study_options
def command(word: str, space: str, top: int, model: str, output: Path, as_json: bool) -> None:
    """List the tokens nearest to WORD by cosine.

    WORD is used as typed. Inside a sentence, a word has a space before it.

    \b
    Example:
      gptkit analyze neighbors " Paris"
    """
    from gptkit.analysis import neighbors

    show(neighbors(word, model, space=space, top=top), output, as_json, rows=top)
