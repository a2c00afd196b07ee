"""`gptkit analyze trace`"""

from pathlib import Path
from typing import Any

import click

from gptkit.cli.analyze.shared import show, study_options
from gptkit.cli.analyze.tasks import repeated, texts_argument
from gptkit.cli.options import encoding_option


@click.command()
@texts_argument
@repeated("--subject", "WORDS", "What the fact is about: a part of TEXT, or what fills its {}.")
@repeated("--answer", "TOKEN", "One for all facts, or one each. By default the likeliest.")
@click.option(
    "--facts", metavar="FILE", help="A table with the columns prompt, subject and answer."
)
@encoding_option
@click.option("--prompt-column", metavar="NAME", help="The column of --facts that has the prompts.")
@click.option("--subject-column", metavar="NAME", help="The one that has the subjects.")
@click.option("--answer-column", metavar="NAME", help="The one that has the answers.")
@repeated("--target", "PART", "Restore only residual, mlp or attention. Repeats. By default all.")
@click.option(
    "--window",
    type=int,
    help="Blocks whose MLPs or attention are restored together. By default about a fifth.",
)
@click.option(
    "--noise", default=3.0, show_default=True, help="In standard deviations of the embedding."
)
@click.option(
    "--samples", default=10, show_default=True, help="Draws of the noise to average over."
)
@click.option("--seed", default=0, show_default=True, help="Of the noise.")
@study_options
def command(
    texts: list[str] | None, model: str, output: Path, as_json: bool, **options: Any
) -> None:
    """Trace a fact: add noise to its subject, then restore each state in turn.

    Several facts are averaged by each token's role, such as the subject's last.

    \b
    Examples:
      gptkit analyze trace "The Space Needle is in downtown" \\
        --subject "The Space Needle" --answer " Seattle"
      gptkit analyze trace --facts examples/facts.csv --samples 3
    """
    from gptkit.analysis import trace

    result = trace(texts, model, **options)
    show(result, output, as_json, rows=len(result.tokens))
