"""`gptkit classify`"""

from typing import Any

import click

from gptkit.cli import options as shared
from gptkit.cli.tables import TableCommand, table_options


@click.command("classify")
@click.argument("data", nargs=-1, required=True)
@table_options()
@click.option(
    "--choice",
    "choices",
    multiple=True,
    required=True,
    metavar="TEXT",
    help="A text that may follow each row's. Give two or more.",
)
@click.option(
    "--template",
    default="{}",
    metavar="TEXT",
    help="The prompt, with {} where each row's text goes. By default the text alone.",
)
@click.option(
    "--exact-join",
    is_flag=True,
    help="Put nothing between a prompt and a choice. By default a space goes where prose has one.",
)
@click.option("--label", metavar="NAME", help="A column of right answers. Prints the accuracy.")
@click.option(
    "--label-name",
    "label_names",
    multiple=True,
    metavar="TEXT",
    help="What that column calls a choice, such as 0. Give one for each, in the same order.",
)
@shared.model_option
@shared.precision_option
@shared.provider_option
@shared.threads_option
@shared.json_option
def command(
    choices: tuple[str, ...],
    template: str,
    exact_join: bool,
    label: str | None,
    label_names: tuple[str, ...],
    **options: Any,
) -> None:
    """Find which of some choices is likeliest to follow each row of the table DATA.

    The new columns are `choice`, its `probability` among the choices, and probability_TEXT for each
    of them. With --label there is also `correct`, and without -o only the accuracy is printed.

    \b
    Examples:
      gptkit classify prompts.csv --column prompt --choice yes --choice no -o answers.csv
      gptkit classify reviews.csv --column review --template "{} Overall it was" \\
          --choice good --choice bad --label verdict
    """
    from gptkit.datasets.jobs.classify import ClassifyJob

    job = ClassifyJob(choices, label is not None, label_names, template, exact_join)
    TableCommand(**options).run(job, label, summary_only=job.labelled)
