"""Write docs/cli.md and docs/api.md from the code. Usage: make docs

A member of a class is listed if it has a docstring, or a comment beside or above it, that does not
begin with "Internal". The classes that listed functions return are listed too.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import click

import gptkit
from gptkit import analysis, datasets
from gptkit.cli.main import main
from gptkit.files.atomic import write_file
from gptkit.runtime.decoding.options import Options

DOCS = Path(__file__).parent
_WIDTH = 100
_HELD = ("Matrices", "Readout")  # listed, though only attributes lead to them
_NOTICE = "<!-- Written by `make docs` from the code. Do not edit it here. -->"
_CLI = """# Command reference

This is what `--help` prints. A flag of generation has the range of
[its keyword](api.md#generation-options)."""
_API = """# Python reference

The public interface is the commands and the names on this page. Later releases keep it working.
Other modules are internal. Arrays are NumPy's, with their shapes in brackets. A study's `model` is
a loaded one or its name."""


def pages() -> dict[str, str]:
    return {"cli.md": _page(_CLI, _commands()), "api.md": _page(_API, _names())}


def _page(opening: str, blocks: Iterator[str]) -> str:
    body = [block for block in blocks if block]
    titles = [block[3:] for block in body if block.startswith("## ")]
    contents = " ·\n".join(f"[{title}](#{anchor(title)})" for title in titles)
    return "\n\n".join([_NOTICE, opening, contents, *body]) + "\n"


def anchor(title: str) -> str:
    """What GitHub calls a heading."""
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def _prose(text: str) -> str:
    """Plain text as Markdown: only its `code` and its indented lines are markup."""
    kept_or_special = r"(`[^`]*`|^    .*)|[*<\\]|(?<!\w)_"
    return re.sub(kept_or_special, lambda found: found[1] or "\\" + found[0], text, flags=re.M)


def _table(header: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    cells = [(f"`{name}`", _prose(" ".join(text.split()))) for name, text in rows]
    lines = [header, ("---", "---"), *cells] if rows else []
    escaped = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {name} | {text} |" for name, text in escaped)


def _commands(command: click.Command = main, path: str = "gptkit") -> Iterator[str]:
    """Laid out here, since click's own layout follows the terminal and click's version."""
    context = click.Context(command, info_name=path)
    names = command.list_commands(context) if isinstance(command, click.Group) else []
    arguments = [piece for param in command.params for piece in param.get_usage_pieces(context)]
    yield f"## {path}"
    yield f"`{' '.join([path, '[OPTIONS]', *arguments, *['COMMAND'] * bool(names)])}`"
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        if paragraph.startswith("\b"):  # click's mark for lines that it must not wrap
            yield f"```text{paragraph[1:]}\n```"
        else:
            yield _prose(paragraph)
    records = (param.get_help_record(context) for param in command.params)
    yield _table(("Option", "Meaning"), [row for row in records if row and row[0][0] == "-"])
    for name in names:
        yield from _commands(command.get_command(context, name), f"{path} {name}")


class _Member(NamedTuple):
    name: str
    text: str
    kind: ast.expr | None  # its annotation, or that of what it returns


def _names() -> Iterator[str]:
    modules = gptkit, analysis, datasets
    listed = {getattr(module, name) for module in modules for name in module.__all__}
    for module in modules:
        yield from (f"## {module.__name__}", _prose(inspect.getdoc(module)))
        for name in _public(module):
            yield from _entry(getattr(module, name), f"{module.__name__}.{name}", listed)
        if module is gptkit:
            yield from ("## Generation options", _prose(inspect.getdoc(Options)))
            meanings = {member.name: member.text for member in _members(Options)}
            rows = [(f"{f.name}={f.default!r}", meanings[f.name]) for f in fields(Options)]
            yield _table(("Keyword and default", "Meaning"), rows)


def _public(module: ModuleType) -> list[str]:
    """Functions come first, since they are the way in."""
    names = [name for name in module.__all__ if callable(getattr(module, name))]
    return sorted(names, key=lambda name: inspect.isclass(getattr(module, name)))


def _entry(thing: object, title: str, listed: set[object]) -> Iterator[str]:
    node, name = _node(thing), thing.__name__
    members = _members(thing) if inspect.isclass(thing) else []
    methods = [member for member in members if callable(getattr(thing, member.name, None))]
    attributes = [member for member in members if member not in methods]
    if analysis.Result in getattr(thing, "__mro__", ())[1:]:
        methods = []  # they are Result's
    returned = [method.kind for method in methods]
    yield f"### {title}"
    if inspect.isfunction(thing):
        returned.append(node.returns)
        yield _signature(thing, name, node.returns)
    elif is_dataclass(thing) and title != name and not methods:  # one that the user makes
        yield _signature(thing, name, None)
    yield _prose(ast.get_docstring(node) or "")
    yield _table(("Attribute", "Holds"), [(member.name, member.text) for member in attributes])
    for method in methods:
        yield _signature(getattr(thing, method.name), f"{name}.{method.name}", method.kind)
        yield _prose(method.text)
    held = [word for word in _words(member.kind for member in attributes) if word in _HELD]
    for word in _words(returned) + held:
        found = vars(inspect.getmodule(thing)).get(word)
        ours = inspect.isclass(found) and found.__module__.startswith("gptkit.")
        if ours and found not in listed:
            listed.add(found)
            yield from _entry(found, word, listed)


def _words(annotations: Iterable[ast.expr | None]) -> list[str]:
    return re.findall(r"\w+", " ".join(map(ast.unparse, filter(None, annotations))))


def _node(thing: object) -> ast.ClassDef | ast.FunctionDef:
    body = ast.parse(inspect.getsource(inspect.getmodule(thing))).body
    return next(node for node in body if getattr(node, "name", None) == thing.__name__)


def _members(owner: type) -> list[_Member]:
    lines = inspect.getsource(inspect.getmodule(owner)).splitlines()
    found = []
    for node in _node(owner).body:
        if isinstance(node, ast.FunctionDef):
            found.append(_Member(node.name, ast.get_docstring(node) or "", node.returns))
        elif isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node):
            found.append(_Member(ast.unparse(node.target), _comment(lines, node), node.annotation))
    return [m for m in found if m.text and m.name[0] != "_" and not m.text.startswith("Internal")]


def _comment(lines: list[str], field: ast.AnnAssign) -> str:
    parts, above = [lines[field.end_lineno - 1].partition("  # ")[2]], field.lineno - 2
    while lines[above].lstrip().startswith("#"):
        parts.insert(0, lines[above].lstrip("# "))
        above -= 1
    return " ".join(parts).strip()


def _signature(function: object, name: str, returns: ast.expr | None) -> str:
    """Without the parameters' types, which print differently in each Python and NumPy."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature(p.replace(annotation=p.empty) for p in parameters if p.name != "self")
    end = " -> " + ast.unparse(returns).strip("'") if returns else ""
    text = textwrap.fill(
        f"{name}{bare}{end}", _WIDTH, subsequent_indent="    ", break_on_hyphens=False
    )
    return f"```python\n{text}\n```"


if __name__ == "__main__":
    for page, contents in pages().items():
        write_file(DOCS / page, contents.encode())
