"""`gptkit analyze circuit`"""

from pathlib import Path
from typing import Any

import click

from gptkit.cli.analyze.shared import show, study_options
from gptkit.cli.analyze.tasks import in_pairs, pair_options, prompts_argument


@click.command()
@prompts_argument
@pair_options
@click.option("--test-pairs", metavar="FILE", help="A table like --pairs, to test the circuit on.")
@click.option(
    "--hold-out",
    type=float,
    metavar="SHARE",
    help="Test it on this share of the pairs instead. By default 0.25, of 16 pairs or more.",
)
@click.option(
    "--edges", type=int, help="How many to keep. By default, enough for 80% of the effect."
)
@click.option(
    "--steps", type=int, help="Of the integrated gradients. By default 5, or more if they need it."
)
@study_options
def command(prompts: list[str], model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Find the edges between heads and MLPs that carry a task, and check them by patching.

    \b
    Examples:
      gptkit analyze circuit --pairs pairs.csv
      gptkit analyze circuit --pairs pairs.csv --test-pairs others.csv
    """
    from gptkit.analysis import circuit

    show(circuit(*in_pairs(prompts), model, **options), output, as_json, rows=30)
