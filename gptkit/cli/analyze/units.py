"""The studies of neurons and of an SAE's features: `neuron` and `features`."""

from pathlib import Path
from typing import Any

import click

from gptkit.cli.analyze.shared import pairs_option, show, study_options, texts_argument
from gptkit.cli.options import column_option
from gptkit.cli.output import print_text

_centre_option = click.option(
    "--centre/--no-centre",
    default=None,
    help="Whether to subtract each state's mean for the SAE. By default, as its cfg.json implies.",
)
_SAE_HELP = "An SAE in SAELens's format: a folder, or owner/repository/folder on the Hub."


@click.command()
@texts_argument
@click.option("--neuron", metavar="BLOCK.N", help="A neuron of an MLP, such as 6.123.")
@click.option("--direction", metavar="FILE", help="A vector in an .npy file. It needs --layer.")
@click.option("--layer", type=int, help="The layer that --direction reads. 0 is the embeddings.")
@click.option("--sae", metavar="SAE", help=f"{_SAE_HELP} It needs --feature.")
@click.option("--feature", type=int, help="The number of a feature of the SAE, from 0.")
@_centre_option
@click.option("--corpus", metavar="FILE", help="A text file or a table; - is standard input.")
@column_option
@pairs_option
@click.option("--tokens", type=int, help="Read at most this many tokens.")
@click.option("--top", default=20, show_default=True, help="How many passages to keep.")
@study_options
def neuron(
    texts: list[str], centre: bool | None, model: str, output: Path, as_json: bool, **options: Any
) -> None:
    """Find the passages that most excite a neuron, a direction or an SAE's feature.

    \b
    Example:
      gptkit analyze neuron --neuron 11.2070 --corpus book.txt --tokens 20000
    """
    from gptkit import analysis

    if centre is not None:
        options["sae"] = analysis.load_sae(options["sae"], centre)
    show(analysis.neuron(texts, model, **options), output, as_json, rows=options["top"])


@click.command()
@texts_argument
@click.option("--sae", metavar="SAE", required=True, help=_SAE_HELP)
@_centre_option
@pairs_option
@click.option("--top", default=5, show_default=True, help="Features to list for each token.")
@click.option(
    "--steer", type=int, metavar="FEATURE", help="Continue each text with this feature added."
)
@click.option(
    "--strength",
    type=float,
    help="How much of the feature to add. By default, half the activation's length.",
)
@click.option("-n", "--max-new-tokens", type=int, help="Tokens to generate. By default 20.")
@study_options
def features(
    texts: list[str],
    sae: str,
    centre: bool | None,
    model: str,
    output: Path,
    as_json: bool,
    **options: Any,
) -> None:
    """Show an SAE's features at each token, its error, and the loss with it spliced in.

    \b
    Example:
      gptkit analyze features "The Golden Gate Bridge is in" --steer 123 \\
        --sae jbloom/GPT2-Small-SAEs-Reformatted/blocks.8.hook_resid_pre
    """
    from gptkit import analysis

    result = analysis.features(texts, model, sae=analysis.load_sae(sae, centre), **options)
    show(result, output, as_json)
    for one in () if as_json else result.steered:
        print_text(f"\nAs it is: {one.prompt}{one.plain}")
        print_text(f"Steered, at strength {one.strength:.3g}: {one.prompt}{one.steered}")
