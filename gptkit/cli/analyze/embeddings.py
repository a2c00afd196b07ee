"""The studies of tokens and their embeddings: `tokens`, `neighbors`, `pca` and `frequency`."""

import sys
from itertools import cycle
from pathlib import Path
from typing import Any

import click

from gptkit.cli.analyze.shared import (
    corpus_option,
    show,
    study_options,
)
from gptkit.cli.options import encoding_option

# Named colours, since a terminal with only 16 would show the figure's pale ones all as white.
_TOKEN_STYLES = [f"black on bright_{colour}" for colour in ("cyan", "yellow", "green", "magenta")]


@click.command()
@click.argument("text")
@study_options
def tokens(text: str, model: str, output: Path, as_json: bool) -> None:
    """Show how TEXT is cut into tokens.

    \b
    Example:
      gptkit analyze tokens "The T in GPT stands for"
    """
    from rich.console import Console
    from rich.text import Text

    from gptkit import analysis

    result = analysis.tokens(text, model)
    if sys.stdout.isatty() and not as_json:
        spans = zip(result.labels, cycle(_TOKEN_STYLES))
        Console().print(Text.assemble(*spans), end="\n\n", overflow="fold")
    show(result, output, as_json)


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
def neighbors(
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
    from gptkit import analysis

    given = vector if word is None else word
    if given is None or (vector and word is not None):
        raise click.UsageError("Give either WORD or --vector.")
    show(analysis.neighbors(given, model, space=space, top=top), output, as_json, rows=top)


def _layer(text: str) -> int | str:
    """A number, or a name for the library to check."""
    try:
        return int(text)
    except ValueError:
        return text


@click.command()
@click.argument("words", nargs=-1, metavar="[WORD]...")
@click.option(
    "--words",
    "file",
    metavar="FILE",
    help="One word a line, or a table with the columns word,group. - is standard input.",
)
@encoding_option
@click.option(
    "--layer",
    type=_layer,
    metavar="N|static",
    help="A hidden state, from 0, or the token embedding alone. By default the last, normalised.",
)
@click.option("--by-layer", is_flag=True, help="Show where the groups part, at every layer.")
@click.option(
    "--pooling",
    type=click.Choice(["mean", "first", "last"]),
    default="mean",
    show_default=True,
    help="How a word's tokens become one vector.",
)
@click.option("--leading-space", is_flag=True, help="Put a space before each word.")
@click.option("--start-token", is_flag=True, help="Put the start token first. It is not pooled.")
@study_options
def pca(
    words: tuple[str, ...],
    layer: Any,
    by_layer: bool,
    model: str,
    output: Path,
    as_json: bool,
    **options: Any,
) -> None:
    """Draw the principal components of words' embeddings.

    With no words, it takes three animals and three states.

    \b
    Examples:
      gptkit analyze pca
      gptkit analyze pca king queen man woman --leading-space --start-token
      gptkit analyze pca --words words.csv --by-layer
    """
    if by_layer and layer is not None:
        raise click.UsageError("--by-layer shows every layer. Leave out --layer.")
    from gptkit import analysis

    if layer is not None:
        options["layer"] = layer
    study = analysis.pca_by_layer if by_layer else analysis.pca
    show(study(words or None, model, **options), output, as_json)


@click.command()
@corpus_option
@click.option(
    "--transform",
    type=click.Choice(["auto", "count", "log"]),
    default="auto",
    show_default=True,
    help="Draw raw counts or log(1 + count). auto takes the log for over 1,000 tokens.",
)
@click.option("--windows", type=int, help="Windows that the lens averages. By default 160, or 32.")
@click.option("--window-length", type=int, help="Tokens in each. By default 48, or 128.")
@click.option("--samples", type=int, help="Tokens to sample with no corpus. By default 16,384.")
@click.option("--seed", default=0, show_default=True, help="For the samples and the windows.")
@study_options
def frequency(model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Split a lens's bias by token frequency into the unembedding's part and the layers'.

    This estimates a Jacobian lens, which takes minutes. The work is saved, and resumes if
    interrupted. A model of width 384 or less takes fewer and longer windows by default.

    \b
    Example:
      gptkit analyze frequency --corpus book.txt
    """
    from gptkit import analysis

    given = {name: value for name, value in options.items() if value is not None}
    show(analysis.frequency(model, **given), output, as_json)
