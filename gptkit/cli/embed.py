"""`gptkit embed`"""

from typing import Any

import click

from gptkit.cli import options as shared
from gptkit.cli.tables import TableCommand, start_token_option, table_options


@click.command("embed")
@click.argument("data", nargs=-1, required=True)
@table_options()
@click.option(
    "--layer",
    "layers",
    type=int,
    multiple=True,
    metavar="N",
    help="A hidden state, from 0. By default the last. Several come from one pass.",
)
@click.option(
    "--pooling",
    type=click.Choice(["mean", "first", "last"]),
    default="mean",
    show_default=True,
    help="How a text's tokens become one vector. The start token is not pooled.",
)
@start_token_option
@shared.model_option
@shared.precision_option
@shared.provider_option
@shared.threads_option
@shared.json_option
def command(layers: tuple[int, ...], pooling: str, start_token: bool, **options: Any) -> None:
    """Add a vector to each row of the table DATA.

    The new column is `embedding`, or embedding_N for each of several layers.

    \b
    Examples:
      gptkit embed reviews.csv --column review -o vectors.parquet
      gptkit embed "parts/*.jsonl.gz" --layer 6 --layer 12 -o vectors.parquet
    """
    from gptkit.datasets.jobs.states import EmbedJob

    TableCommand(**options).run(
        EmbedJob(tuple(dict.fromkeys(layers or [-1])), pooling, start_token)
    )
