"""`gptkit analyze`: both studies and their report, or one study by name."""

from importlib import import_module
from pathlib import Path

import click

from gptkit.cli.analyze.shared import output_option
from gptkit.cli.options import model_option

# Each is a module here that holds a `command`.
_STUDIES: tuple[str, ...] = ()


@click.group("analyze", invoke_without_command=True)
@model_option
@output_option
@click.pass_context
def command(ctx: click.Context, model: str, output: Path) -> None:
    """Study a model's tokens, embeddings and layers."""
    # An option that comes before the study's name holds for the study.
    ctx.default_map = {name: {"model": model, "output": output} for name in _STUDIES}


for _name in _STUDIES:
    command.add_command(import_module(f"{__name__}.{_name}").command, _name)
