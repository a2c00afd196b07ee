"""The flags that `generate` and `chat` share. Each gives the keyword of its name."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gptkit.base.defaults import MAX_GRAMMAR_CHARS, OVERFLOWS
from gptkit.base.progress import log
from gptkit.files.atomic import protect
from gptkit.files.paths import at_home
from gptkit.files.textfile import join_up_to, read_chunks

if TYPE_CHECKING:
    from gptkit.runtime.results import Completion

Command = TypeVar("Command", bound=Callable[..., None])

CAUSES = {"length": "-n", "context": "the end of the context", "stop": "--stop"}


def _schema(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    if given is None or given.lstrip().startswith("{"):
        return given
    path = at_home(given)
    protect([path])
    return join_up_to(read_chunks(path), MAX_GRAMMAR_CHARS)


_FLAGS = [
    click.option("--min-new-tokens", type=int, help="Write at least this many tokens."),
    click.option(
        "--stop", multiple=True, metavar="TEXT", help="End before TEXT, as typed. May be repeated."
    ),
    click.option("--ignore-eos", is_flag=True, help="Go on past the end token."),
    click.option(
        "--overflow",
        type=click.Choice(OVERFLOWS),
        help="At the end of the context: stop (the default), or slide on and forget the start.",
    ),
    click.option(
        "--temperature", type=float, help="0 is greedy. By default 0, or 1 with a filter."
    ),
    click.option("--top-k", type=int, metavar="K", help="Filter: the K likeliest tokens."),
    click.option(
        "--top-p",
        type=float,
        metavar="P",
        help="Filter: the fewest likeliest tokens that sum to P.",
    ),
    click.option(
        "--min-p",
        type=float,
        metavar="P",
        help="Filter: tokens at least P times as likely as the best.",
    ),
    click.option("--seed", type=int, help="The same seed gives the same text."),
    click.option("--beams", type=int, help="Search for a likely text with this many beams."),
    click.option("--length-penalty", type=float, help="Higher favours longer beams. By default 1."),
    click.option(
        "--repetition-penalty", type=float, help="Above 1, tokens seen before are less likely."
    ),
    click.option(
        "--presence-penalty", type=float, help="Taken from a token's logit once it is written."
    ),
    click.option("--frequency-penalty", type=float, help="Taken from it each time it is written."),
    click.option(
        "--no-repeat-ngram-size", type=int, help="Never repeat this many tokens in a row."
    ),
    click.option(
        "--logit-bias",
        type=(int, float),
        multiple=True,
        metavar="ID AMOUNT",
        callback=lambda _, __, pairs: dict(pairs) or None,
        help="Add to a token's logit; -100 bans it. May be repeated.",
    ),
    click.option(
        "--schema",
        metavar="FILE|JSON",
        callback=_schema,
        help="Write JSON that fits this JSON schema.",
    ),
    click.option("--regex", help="Write a text that matches this as a whole."),
    click.option(
        "--choice",
        "choices",
        multiple=True,
        metavar="TEXT",
        callback=lambda _, __, texts: list(texts) or None,
        help="Write one of these texts. Repeat it for each.",
    ),
    click.option(
        "--logprobs",
        type=int,
        metavar="K",
        help="With --json: each token's log-probability, and the K likeliest in its place.",
    ),
    click.option(
        "--no-speculate", is_flag=True, help="Do not guess tokens ahead: slower, in less memory."
    ),
]


def control_options(command: Command) -> Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def check_controls(options: dict[str, Any], as_json: bool, samples: int | None = None) -> None:
    """Refuse a bad option before any download."""
    from gptkit.runtime.decoding.options import Options

    Options.from_keywords(options).check_samples(1 if samples is None else samples)
    if options["logprobs"] is not None and not as_json:
        raise click.UsageError("--logprobs needs --json.")


def record_of(done: "Completion", provider: str) -> dict[str, Any]:
    """What `--json` prints."""
    keys = ["prompt", "text", "prompt_ids", "token_ids", "finish_reason"]
    record = {key: getattr(done, key) for key in keys} | {"provider": provider}
    if done.log_probs is not None:
        keys = ["log_probs", "top_ids", "top_log_probs"]
        record |= {key: getattr(done, key).tolist() for key in keys}
    return record


def warn_if_cut_off(done: "Completion", options: dict[str, Any], name: str) -> bool:
    """A text that was to have a form is of little use without its end. True if it warned."""
    form = next((key for key in ("schema", "regex", "choices") if options[key] is not None), None)
    if form is None or done.finish_reason == "eos":
        return False
    log.warning(
        "%s was cut off by %s, so it may not fit the %s.", name, CAUSES[done.finish_reason], form
    )
    return True
