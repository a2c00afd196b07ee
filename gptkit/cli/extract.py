"""`gptkit extract`"""

from typing import Any

import click

from gptkit.cli import options as shared
from gptkit.cli.tables import TableCommand, start_token_option, table_options


class _SeveralNames(click.Command):
    """Reads `--capture A B` as `--capture A --capture B`. Every activation's name has "hook"."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelt: list[str] = []
        for word in args:
            more = spelt[-2:-1] == ["--capture"] and ("hook" in word or word.startswith("blocks."))
            spelt += ["--capture", word] if more else [word]
        return super().parse_args(ctx, spelt)


@click.command("extract", cls=_SeveralNames)
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--capture",
    multiple=True,
    required=True,
    metavar="NAME...",
    help="The activations to save. In a name, * stands for anything.",
)
@table_options("The folder for the shards.", required=True)
@start_token_option
@shared.model_option
@shared.precision_option
@shared.provider_option
@shared.threads_option
@shared.json_option
def command(capture: tuple[str, ...], start_token: bool, **options: Any) -> None:
    """Save activations for every token of the table DATA, as .npy shards.

    Beside them go the row, position and token of each vector.

    \b
    Examples:
      gptkit extract corpus.jsonl --capture blocks.6.hook_resid_pre -o acts
      gptkit extract stimuli.csv --capture "blocks.*.attn.hook_z" hook_embed -o acts
    """
    from gptkit.datasets.jobs.states import ExtractJob

    TableCommand(**options).run(ExtractJob(capture, start_token))
