"""`gptkit analyze attribute`"""

from pathlib import Path
from typing import Any

import click

from gptkit.cli.analyze.shared import show, study_options
from gptkit.cli.analyze.tasks import task_options, texts_argument


@click.command()
@texts_argument
@task_options("the likeliest next token", "the likeliest other one")
@study_options
def command(texts: list[str], model: str, output: Path, as_json: bool, **options: Any) -> None:
    """Split the answer's lead over the foil among the heads and MLPs that write it.

    \b
    Examples:
      gptkit analyze attribute "The Eiffel Tower is in" --answer " Paris" --foil " Rome"
      gptkit analyze attribute --pairs pairs.csv
    """
    from gptkit.analysis import attribute

    show(attribute(texts, model, **options), output, as_json, rows=20)
