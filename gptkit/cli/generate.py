"""`gptkit generate`"""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gptkit.base.defaults import MAX_NEW_TOKENS, PREFIX_CACHE_MIB
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.cli import options as shared
from gptkit.cli.controls import check_controls, control_options, record_of, warn_if_cut_off
from gptkit.cli.output import print_json, print_text
from gptkit.cli.tables import TableCommand, table_options
from gptkit.files.textfile import join_up_to, read_chunks

if TYPE_CHECKING:
    from gptkit.datasets.jobs.generate import Outcome
    from gptkit.runtime.model import Model
    from gptkit.runtime.results import Completion

StateSaver = Callable[["Completion", int | None], None]


@click.command("generate")
@click.argument("prompt", required=False)
@shared.model_option
@click.option(
    "-n",
    "--max-new-tokens",
    type=int,
    help=f"The most tokens to add. By default {MAX_NEW_TOKENS}.",
)
@shared.precision_option
@shared.provider_option
@shared.threads_option
@control_options
@click.option("--samples", type=int, help="Texts for each prompt: samples, or the best beams.")
@click.option(
    "--prompts",
    "prompts_file",
    metavar="DATA",
    help="A file with a prompt on each line, or a table; - is standard input.",
)
@table_options()
@click.option(
    "--hidden-states",
    "states_file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.npz",
    help="Save every layer's state for every token.",
)
@click.option(
    "--steer", nargs=2, metavar="TOWARD AWAY", help="Steer toward one prompt, away from another."
)
@click.option("--steer-layer", type=int, help="Where to steer. By default the middle layer.")
@click.option("--steer-strength", type=float, help="What to scale the vector by. By default 1.")
@shared.json_option
def command(
    prompt: str | None,
    model: str,
    precision: str | None,
    provider: str,
    threads: int | None,
    prompts_file: str | None,
    column: str | None,
    output: Path | None,
    encoding: str,
    sheet: str | None,
    ray: str | None,
    states_file: Path | None,
    steer: tuple[str, str] | None,
    steer_layer: int | None,
    steer_strength: float | None,
    samples: int | None,
    no_speculate: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Continue PROMPT, or the text on standard input.

    \b
    Examples:
      gptkit generate "The T in GPT stands for" -n 6
      gptkit generate "Once upon a time" --temperature 0.8 --top-k 40 --seed 1
      gptkit generate "Lyon is in" --choice " France" --choice " Spain"
      gptkit generate "I think this restaurant is" --steer " terrible" " wonderful"
      gptkit generate --prompts prompts.txt --precision int8 --json
      gptkit generate --prompts table.csv --column prompt -o completions.csv
    """
    from gptkit.cli.states_file import states_writer
    from gptkit.runtime.steering import steering_edit

    if prompt is not None and prompts_file is not None:
        raise click.UsageError("Give PROMPT or --prompts, not both.")
    if steer is None and (steer_layer, steer_strength) != (None, None):
        raise click.UsageError("--steer-layer and --steer-strength need --steer.")
    if samples is not None and states_file:
        raise click.UsageError("--hidden-states keeps one text a prompt. Leave out --samples.")
    options["hidden_states"] = states_file is not None
    check_controls(options, as_json or bool(output), samples)
    running = model, precision, provider, threads, as_json
    table = TableCommand([prompts_file or "-"], *running, column, output, encoding, sheet, ray)
    if prompts_file is None and (column, output, sheet, ray) != (None,) * 4:
        raise click.UsageError("--column, --sheet, -o and --ray need --prompts.")

    def load(prefix_cache: int = PREFIX_CACHE_MIB) -> "Model":
        """The model. Steering needs it, and so joins the options only now."""
        loaded = table.load(speculate=not no_speculate, prefix_cache=prefix_cache)
        if steer:
            options["edits"] = [steering_edit(loaded, *steer, steer_layer, steer_strength)]
        return loaded

    saving = states_writer(states_file, [prompts_file]) if states_file else nullcontext()
    if prompts_file is None:
        text = _read_prompt(prompt, encoding)
        with saving as save_states:
            loaded = load(prefix_cache=0)  # no later prompt would use it
            _Report(loaded, options, as_json, save_states).of_prompt(text, samples)
        return

    from gptkit.datasets.jobs.generate import GenerateJob

    if output or ray is not None:
        with table.table(GenerateJob(options, samples)) as rows:
            loaded = load()
            table.finish(GenerateJob(options, samples), rows, loaded)
        return

    prompts = table.prompts(GenerateJob(options, samples))
    with saving as save_states:
        loaded = load()
        loaded.stream([0], **options)  # an option that the model refuses is no line's fault
        outcomes = GenerateJob(options, samples).as_they_come(loaded, prompts)
        report = _Report(loaded, options, as_json, save_states)
        answered, refused = report.of_lines(outcomes, piped=prompts_file == "-")
        if not answered:  # raised in here, so that an earlier file of states stays
            raise _failure(refused)
    if refused:
        raise _failure(refused)


def _failure(lines: list[int]) -> GptkitError:
    return GptkitError(f"{len(lines)} of the prompts failed, the first on line {lines[0]}.")


def _read_prompt(prompt: str | None, encoding: str) -> str:
    from gptkit.runtime.prompts import MAX_PROMPT_CHARS

    if prompt != "-" and (prompt is not None or sys.stdin is None or sys.stdin.isatty()):
        return prompt or ""
    return join_up_to(read_chunks("-", encoding), MAX_PROMPT_CHARS)


@dataclass(frozen=True)
class _Report:
    """Prints completions and the notes on them."""

    model: "Model"
    options: dict[str, Any]
    as_json: bool
    save_states: StateSaver | None

    def of_prompt(self, prompt: str, samples: int | None) -> None:
        """One text is printed as it is written."""
        if samples is not None:
            self._note_final_space(prompt, "The prompt")
            for done in self.model.generate_samples(prompt, samples, **self.options):
                self._echo(done.prompt + done.text)
                self._finish(done)
            return
        pieces = self.model.stream(prompt, **self.options)
        self._note_final_space(prompt, "The prompt")
        self._echo(prompt, end="")
        for piece in pieces:
            self._echo(piece.text, end="\n" if piece.completion else "")
            if piece.completion:
                self._finish(piece.completion)

    def of_lines(
        self, outcomes: Iterator[tuple[int, "Outcome"]], piped: bool
    ) -> tuple[int, list[int]]:
        """Returns how many lines were answered, and the numbers of those that failed."""
        answered, refused = 0, []
        for line, outcome in outcomes:
            if isinstance(outcome, GptkitError):
                log.warning("Line %d: %s", line, outcome)
                refused.append(line)
                if self.as_json and piped:  # a program may be waiting for the answer
                    print_json({"line": line, "error": str(outcome)})
                continue
            answered += 1
            self._note_final_space(outcome[0].prompt, f"Line {line}")
            for done in outcome:
                self._echo(done.prompt + done.text)
                self._finish(done, line)
        return answered, refused

    def _echo(self, text: str, end: str = "\n") -> None:
        if not self.as_json:
            print_text(text, end)

    def _finish(self, done: "Completion", line: int | None = None) -> None:
        if self.as_json:
            print_json(record_of(done, self.model.provider) | ({"line": line} if line else {}))
        warned = warn_if_cut_off(done, self.options, f"Line {line}" if line else "The text")
        if not warned and done.finish_reason == "context":
            where = f"Line {line} stopped" if line else "Stopped"
            log.info("%s at the context limit of %d tokens.", where, self.model.config.n_positions)
        if self.save_states:
            self.save_states(done, line)

    def _note_final_space(self, prompt: str, name: str) -> None:
        if prompt.endswith(" ") and self.model.tokenizer.size > 1000:  # not a character model
            log.info(
                "%s ends in a space. Most tokens begin with their space, so this hurts the text.",
                name,
            )
