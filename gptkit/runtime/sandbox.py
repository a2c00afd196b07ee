"""Run a chat template. It is code that came with a checkpoint, so it is kept within bounds.

Jinja's sandbox keeps it from files and Python's objects. Here its time and its values are limited.
"""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from gptkit.base.errors import GptkitError
from gptkit.files.textfile import join_up_to
from gptkit.runtime.prompts import MAX_PROMPT_CHARS

MAX_SECONDS = 2.0  # of the thread's own processor time, so a busy machine does not count
_MAX_INTEGER_BITS = 1 << 12
_deadline: ContextVar[float] = ContextVar("deadline")


def run_template(source: str, variables: Mapping[str, Any]) -> str:
    """The template's text, under the settings and with the functions that transformers gives it."""
    _deadline.set(time.thread_time() + MAX_SECONDS)
    try:
        text = join_up_to(_compile(source).generate(variables), MAX_PROMPT_CHARS)
    except GptkitError:
        raise
    except Exception as error:  # a template's expressions can raise anything
        raise GptkitError(f"The model's chat template failed: {error}") from None
    _check_length(len(text))
    return text


@lru_cache(maxsize=8)
def _compile(source: str) -> Template:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation])
    sandbox.filters |= {"tojson": _to_json, "timed": _timed, "bounded": _bounded}
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    return sandbox.from_string(_Checks().visit(sandbox.parse(source)).set_environment(sandbox))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _check_time()  # a macro may call itself
        return _bounded(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """One product or power could take minutes, so its size is checked beforehand."""
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else (left * right).bit_length()
            if bits > _MAX_INTEGER_BITS:
                raise OverflowError("a number is too large")
        for items, times in ((left, right), (right, left)):
            if isinstance(items, Sized) and isinstance(times, int):
                _check_length(len(items) * times)
        return super().call_binop(context, operator, left, right)


class _Checks(NodeTransformer):
    """Looks at the clock in each turn of a loop, and at the length of what is joined."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "timed")
        return _filtered(node, "bounded") if isinstance(node, nodes.Add | nodes.Concat) else node


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _timed(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _check_time()
        yield item


def _bounded(value: object) -> object:
    if isinstance(value, str | list | tuple):
        _check_length(len(value))
    return value


def _check_time() -> None:
    if time.thread_time() > _deadline.get():
        raise GptkitError(
            f"The model's chat template ran for over {MAX_SECONDS:g} seconds, and was stopped. "
            "Send fewer messages, or correct the template in tokenizer_config.json."
        )


def _check_length(length: int) -> None:
    if length > MAX_PROMPT_CHARS:
        raise GptkitError(f"The dialogue has over {MAX_PROMPT_CHARS:,} characters. Shorten it.")


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it changes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _refuse(message: str) -> NoReturn:
    raise GptkitError(f"The model's chat template refuses these messages: {message}")


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes for HTML. No other option may pass: some would call any function."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
