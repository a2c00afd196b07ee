"""The `gptkit` command: finds the subcommand, and turns failures into one message."""

import contextlib
import copy
import logging
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import click

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.base.version import VERSION
from gptkit.cli import output

_COMMANDS = (
    "export",
    "generate",
    "chat",
    "serve",
    "score",
    "classify",
    "compare",
    "embed",
    "extract",
    "analyze",
    "providers",
    "bench",
    "cache",
)
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # what a shell reports for SIGINT and SIGPIPE


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"gptkit.cli.{name}").command if name in _COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(command, rest, {})
        return name, command, rest

    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows, click would expand *, ~ and $NAME in every argument, prompts included.
        options.setdefault("windows_expand_args", False)
        return super().main(*args, **options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _one_message(ctx):  # --help and --version print from here
            output.prepare_streams()
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        with _one_message(ctx):
            super().invoke(ctx)


def _refuse_repeats(command: click.Command, args: list[str], earlier: dict[str, Any]) -> None:
    """Of an option that is given twice, click would keep the last value in silence.

    So the arguments are first parsed as if every option took many. `earlier` has the values that
    came before a subcommand's name.
    """
    lenient = copy.copy(command)
    lenient.params = list(map(copy.copy, command.params))
    options = (param for param in lenient.params if isinstance(param, click.Option))
    single = [option for option in options if not (option.multiple or option.is_flag)]
    for option in single:
        option.multiple = True
    ctx = click.Context(lenient, resilient_parsing=True)  # other mistakes are for the real parse
    given, rest, _ = lenient.make_parser(ctx).parse_args(list(args))
    for option in single:
        name = option.name or ""
        if len({*earlier.get(name, ()), *given.get(name, ())}) > 1:
            advice = " For two models, there is `gptkit compare`." if name == "model" else ""
            raise click.UsageError(
                f"{' / '.join(option.opts)} takes one value, and was given different ones.{advice}"
            )
    if isinstance(command, click.Group) and rest and (inner := command.get_command(ctx, rest[0])):
        _refuse_repeats(inner, rest[1:], given)


@contextlib.contextmanager
def _one_message(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        ctx.exit(_INTERRUPTED)
    except BrokenPipeError:
        ctx.exit(_PIPE_CLOSED)
    except MemoryError:
        raise click.ClickException("Out of memory. Try a smaller model or input.") from None
    except (GptkitError, OSError) as error:
        raise click.ClickException(output.printable(str(error))) from None
    finally:
        output.flush_or_discard()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + output.printable(record.getMessage()), err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="gptkit")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Export GPT-2 and its relatives to ONNX, generate from them fast, and look inside them.

    \b
    Examples:
      gptkit generate "The T in GPT stands for" -n 6
      gptkit export my-checkpoint --precision int8
      gptkit analyze lens "The Eiffel Tower is in"
    """
    notes = _Notes()
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    ctx.call_on_close(lambda: log.removeHandler(notes))
