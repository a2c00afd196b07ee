"""Tables for the docs."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """None is an empty cell. Rows and columns that hold nothing else are left out."""
    body = [row for row in rows if any(cell is not None for cell in row[1:])]
    kept = [n for n in range(len(header)) if any(row[n] is not None for row in body)]
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join(f"| {' | '.join(_cell(line[n]) for n in kept)} |" for line in lines)


def _cell(value: object) -> str:
    return "" if value is None else " ".join(str(value).split()).replace("|", "\\|")
