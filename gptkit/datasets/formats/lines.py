"""Plain text, in which each line that is not blank is a row."""

from gptkit.datasets.formats.rows import MAX_ROW_CHARS, TEXT, TOO_LONG, Contents, Row
from gptkit.files.lines import Lines, without_end


def read(lines: Lines) -> Contents:
    texts = ((number, without_end(line)) for number, line in lines if line.strip())
    rows = (
        Row(number, {TEXT: line}) if len(line) <= MAX_ROW_CHARS else Row(number, {}, TOO_LONG)
        for number, line in texts
    )
    return Contents([TEXT], rows, ready=lines.ready)
