"""`gptkit chat`"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from gptkit.base.defaults import MAX_REPLY_TOKENS
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.cli import options as shared
from gptkit.cli.controls import CAUSES, check_controls, control_options, record_of, warn_if_cut_off
from gptkit.cli.output import print_json, print_text
from gptkit.files.lines import read_lines

if TYPE_CHECKING:
    from gptkit.runtime.model import Model

Message = dict[str, str]


@click.command("chat")
@click.argument("message", required=False)
@shared.model_option
@click.option("--system", metavar="TEXT", help="Instructions that go before the dialogue.")
@click.option(
    "-n",
    "--max-new-tokens",
    type=int,
    default=MAX_REPLY_TOKENS,
    show_default=True,
    help="The most tokens in a reply.",
)
@click.option(
    "--thinking/--no-thinking",
    default=None,
    help="Whether a model such as Qwen3 reasons first. By default, as its template says.",
)
@shared.precision_option
@shared.provider_option
@shared.threads_option
@control_options
@shared.json_option
def command(
    message: str | None,
    model: str,
    system: str | None,
    thinking: bool | None,
    precision: str | None,
    provider: str,
    threads: int | None,
    no_speculate: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Answer MESSAGE, or hold a dialogue in which each line of standard input is a turn.

    The model must have a chat template.

    \b
    Examples:
      gptkit chat -m HuggingFaceTB/SmolLM2-135M-Instruct
      gptkit chat -m my-fine-tune --system "Answer in one word." "What colour is grass?"
    """
    from gptkit.loading import load
    from gptkit.runtime.chat import template_of

    check_controls(options, as_json)
    loaded = load(
        model, precision=precision, provider=provider, threads=threads, speculate=not no_speculate
    )
    template_of(loaded.bundle)  # say that there is none before anything is typed
    dialogue = _Dialogue(loaded, system, thinking, options, as_json)
    if message not in (None, "-"):
        dialogue.answer(str(message))
    elif sys.stdin is None or not sys.stdin.isatty():
        for _, line in read_lines("-"):
            dialogue.answer(line)
    else:
        for line in _typed_lines():
            try:
                dialogue.answer(line)
            except KeyboardInterrupt:
                click.echo(err=True)
            except GptkitError as error:  # one bad turn must not lose the dialogue
                log.warning("%s", error)


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` editing and a history)
    log.info("Ctrl-C stops a reply, and Ctrl-%s leaves.", "Z" if sys.platform == "win32" else "D")
    shown = sys.stdout.isatty()  # `input` prompts on standard output, which may be a file
    with suppress(EOFError):
        while True:
            click.echo("" if shown else "> ", nl=False, err=True)
            if (line := input("> " if shown else "")).strip():
                yield line
    click.echo(err=True)


class _Dialogue:
    def __init__(
        self,
        model: "Model",
        system: str | None,
        thinking: bool | None,
        options: dict[str, Any],
        as_json: bool,
    ) -> None:
        self._model, self._options, self._as_json = model, options, as_json
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._thinking = thinking
        self._turns: list[Message] = []

    def answer(self, text: str) -> None:
        """Print the reply. The turn is kept only if it gets to its end."""
        turns = self._fitting([*self._turns, {"role": "user", "content": text}])
        pieces = self._model.stream(self._prompt(turns), **self._options)
        if len(turns) <= len(self._turns):
            log.info("The context is full, so the oldest turns are left out.")
        for piece in pieces:
            if not self._as_json:
                print_text(piece.text, end="\n" if piece.completion else "")
        done = piece.completion
        assert done
        self._turns = [*turns, {"role": "assistant", "content": done.text}]
        if self._as_json:
            print_json(record_of(done, self._model.provider))
        warned = warn_if_cut_off(done, self._options, "The reply")
        if not warned and done.finish_reason in ("length", "context"):
            log.info("The reply was cut off by %s.", CAUSES[done.finish_reason])

    def _prompt(self, turns: list[Message]) -> str:
        return self._model.chat_prompt(self._system + turns, enable_thinking=self._thinking)

    def _fitting(self, turns: list[Message]) -> list[Message]:
        """The latest turns, as many as leave room for a reply."""
        from gptkit.runtime.prompts import text_ids

        model, context = self._model, self._model.config.n_positions
        room = context - min(self._options["max_new_tokens"], context // 4)
        while len(turns) > 1:
            if len(text_ids(model.bundle, self._prompt(turns))) <= room:
                break
            turns = turns[2:]
        return turns
