"""Options that several commands share. The library checks their ranges."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from gptkit.base.defaults import DEFAULT_MODEL, PRECISIONS
from gptkit.runtime.cores import limited_to

Command = TypeVar("Command", bound=Callable[..., Any])


def _limit_threads(ctx: click.Context, _: click.Parameter, threads: int | None) -> int | None:
    """This runs before NumPy is imported, as long as commands import it only once they run."""
    if threads is not None:
        ctx.find_root().with_resource(limited_to(threads))
    return threads


def _note(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
    ctx.meta[f"gptkit.{option.name}"] = value


def within_hub(ctx: click.Context, _: click.Parameter, model: str) -> str:
    """A callback for a model's name, which adds what `hub_options` were given."""
    revision, subfolder = ctx.meta["gptkit.revision"], ctx.meta["gptkit.subfolder"]
    if not (revision or subfolder):
        return model
    from gptkit.bundle.location import qualified

    return str(qualified(model, revision, subfolder))


def hub_options(command: Command) -> Command:
    option = partial(
        click.option, metavar="NAME", is_eager=True, expose_value=False, callback=_note
    )
    revision = option("--revision", help="A branch, tag or commit of a MODEL on the Hub.")
    return revision(option("--subfolder", help="The folder of MODEL that holds it.")(command))


def model_option(command: Command) -> Command:
    return click.option(
        "-m",
        "--model",
        default=DEFAULT_MODEL,
        show_default=True,
        metavar="MODEL",
        callback=within_hub,
        help="A bundle folder, a checkpoint folder or a Hub name.",
    )(hub_options(command))


precision_option = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    help="Of the weights: int8 and int4 are smaller and faster. By default a bundle's, else fp32.",
)
provider_option = click.option(
    "--provider",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="auto, native, cpu, cuda, coreml or another that `gptkit providers` lists.",
)
_threads = partial(
    click.option,
    "--threads",
    type=int,
    callback=_limit_threads,
    help="CPU threads. By default, the cores that this process may use.",
)
threads_option = _threads()
threads_limit = _threads(expose_value=False)  # for a command that has no use for the number
encoding_option = click.option(
    "--encoding",
    default="utf-8",
    metavar="NAME",
    help="The input's encoding, such as cp1252. By default UTF-8, or UTF-16 with a BOM.",
)
column_option = click.option("--column", metavar="NAME", help="The table's column of texts.")
sheet_option = click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
stride_option = click.option(
    "--stride", type=int, help="Tokens between windows. By default half the context."
)
page_option = partial(
    click.option,
    "--html",
    "page",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="PAGE",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
