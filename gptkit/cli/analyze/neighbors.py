"""`gptkit analyze neighbors`"""

from pathlib import Path

import click

from gptkit.cli.analyze.shared import show, study_options


@click.command()
@click.argument("word", required=False)
@click.option(
    "--vector",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .npy file with a vector as wide as the model, in place of WORD.",
)
@click.option(
    "--space",
    type=click.Choice(["embedding", "unembedding"]),
    default="embedding",
    show_default=True,
    help="The matrix whose rows are compared.",
)
@click.option("--top", default=15, show_default=True, help="How many tokens to list.")
@study_options
def command(
    word: str | None,
    vector: Path | None,
    space: str,
    top: int,
    model: str,
    output: Path,
    as_json: bool,
) -> None:
    """List the tokens nearest to WORD by cosine.

    WORD is used as typed. Inside a sentence, a word has a space before it.

    \b
    Example:
      gptkit analyze neighbors " Paris"
    """
    from gptkit.analysis import neighbors

    given = vector if word is None else word
    if given is None or (vector and word is not None):
        raise click.UsageError("Give either WORD or --vector.")
    show(neighbors(given, model, space=space, top=top), output, as_json, rows=top)
