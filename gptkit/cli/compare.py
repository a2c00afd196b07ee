"""`gptkit compare`"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from gptkit.base.defaults import PRECISIONS
from gptkit.cli import options as shared
from gptkit.cli.output import print_json, print_text, write_page
from gptkit.files.atomic import check_not_input


@click.command("compare")
@click.argument("model")
@click.argument("other")
@click.argument("data")
@shared.column_option
@shared.encoding_option
@shared.sheet_option
@shared.stride_option
@shared.page_option(help="Also write a page that shades the tokens where the two differ most.")
@shared.precision_option
@click.option("--other-precision", type=click.Choice(PRECISIONS), help="The same for OTHER.")
@shared.provider_option
@shared.threads_option
@shared.json_option
def command(
    model: str,
    other: str,
    data: str,
    page: Path | None,
    precision: str | None,
    other_precision: str | None,
    provider: str,
    threads: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure how far the predictions of OTHER are from those of MODEL, on your own text.

    DATA is a text of any length, a table, or - for standard input. The two models must have the
    same vocabulary. The KL divergence is KL(MODEL || OTHER), in nats a token.

    \b
    Examples:
      gptkit compare gpt2 gpt2 essay.txt --other-precision int8
      gptkit compare gpt2 my-fine-tune reviews.csv --column review --html changes.html
    """
    from gptkit.analysis import compare
    from gptkit.analysis.origin import Named
    from gptkit.datasets.reader import files_named
    from gptkit.loading import load

    check_not_input([page] if page else [], files_named([data]))
    loader = partial(load, provider=provider, threads=threads, speculate=False)
    first = Named(model, partial(loader, model, precision=precision))
    second = Named(other, partial(loader, other, precision=other_precision))
    result = compare(first, second, data, **options)
    if as_json:
        print_json(result.summary())
    else:
        print_text("\n".join(result.notes[:2]))
    if page:
        write_page(result.to_html(), page)
