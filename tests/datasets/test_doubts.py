"""No row is lost, merged or altered in silence."""

import openpyxl
import pytest

from gptkit import GptkitError, datasets
from gptkit.datasets.formats.rows import Reading
from gptkit.datasets.table import InputTable


def read(folder, name, text, *names):
    if text is not None:
        (folder / name).write_bytes(text.encode())
    with InputTable.of_files([folder / name], Reading(names)) as table:
        return list(table.entries())


def texts(entries):
    return [entry.texts[0] for entry in entries]


def save_book(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


LATE = "id,body,type\n1,The cat sat.,image\n2,Dogs bark.,text\n3,Birds sing.,text\n"


@pytest.mark.parametrize("names", [(), ("text",)])
@pytest.mark.parametrize("kind", ["csv", "tsv", "spaced.csv", "doubled.csv", "xlsx"])
def test_a_row_of_data_is_not_taken_for_the_header(tmp_path, kind, names):
    save_book(tmp_path / "a.xlsx", [line.split(",") for line in LATE.splitlines()])
    text = {
        "csv": LATE,
        "tsv": LATE.replace(",", "\t"),
        "spaced.csv": LATE.replace(",", ", "),
        "doubled.csv": LATE.replace(",", ", ").replace("\n", "\n\n"),
    }.get(kind)
    with pytest.raises(GptkitError, match=r"columns: 'id', 'body', 'type'\. If line \d is the"):
        read(tmp_path, f"a.{kind}", text, *names)
    assert len(read(tmp_path, f"a.{kind}", text, "body")) == 3


@pytest.mark.parametrize(
    "text", ["word\nthe\ntext\nends\n", "id;body\n1;a, text, b\n2;c, d\n", "s\na\nb, text\nc\nd\n"]
)
def test_nor_is_a_word_in_a_cell(tmp_path, text):
    with pytest.raises(GptkitError, match="no column 'text'"):
        read(tmp_path, "a.csv", text, "text")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Stimuli\nList 2,\nid,text\n1,a\n2,b\n", "line 3. Skipped above it, as titles: 2 rows"),
        ("Stimuli\n\ntext\na\nb\n", "as titles: 1 row, from ['Stimuli']"),
        ("id,text\n1,a\nid,text\n2,b\n", "repeat the header, as on line 3"),
        ("sep=,\ntext\na\nb\n", None),
    ],
)
def test_skipped_rows_are_reported_once(tmp_path, caplog, text, note):
    assert texts(read(tmp_path, "a.csv", text, "text")) == ["a", "b"]
    assert [note in message for message in caplog.messages] == [True] * bool(note)


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_title_and_the_header_of_one_column_are_not_read_as_texts(tmp_path, kind):
    def read_lines(*lines):
        save_book(tmp_path / "a.xlsx", [[line or None] for line in lines])
        return texts(read(tmp_path, f"a.{kind}", "\n".join(lines) if kind == "csv" else None))

    assert read_lines("Stimuli", "", "text", "a", "b") == ["a", "b"]
    with pytest.raises(GptkitError, match="If line 2 is the header"):
        read_lines("Stimuli", "text", "a", "b")


@pytest.mark.parametrize("table", ["text\na\nb", "id,text\n1,a\n2,b", "text,id\na,1\nb,2", "a\nb"])
def test_a_markdown_fence_around_a_table_is_no_row(tmp_path, table):
    assert texts(read(tmp_path, "a.csv", f"```csv\n{table}\n```\n")) == ["a", "b"]
    assert texts(read(tmp_path, "a.csv", "text\na\n```\n")) == ["a", "```"]


SPEECH = ['"I am tired, Bob.', "I want to go home.", 'Will you come?"', "She nodded."]


@pytest.mark.parametrize(
    ("header", "row"),
    [("id\ttext", "{0}\t{1}"), ("text\tid", "{1}\t{0}"), ("who\ttext\tid", "Ann\t{1}\t{0}")],
)
def test_speech_over_several_rows_of_a_tsv_stays_apart(tmp_path, caplog, header, row):
    lines = [header, *(row.format(*each) for each in enumerate(SPEECH))]
    assert texts(read(tmp_path, "a.tsv", "\n".join(lines))) == SPEECH
    assert "quotation mark on line 2 is closed on line 4" in caplog.text


def test_in_a_csv_such_speech_is_an_error_that_names_the_quote(tmp_path):
    lines = ["id,text", *(f"{n},{text}" for n, text in enumerate(SPEECH))]
    merged, last = read(tmp_path, "a.csv", "\n".join(lines))
    assert "quotation mark on line 2 is closed on line 4" in merged.problem
    assert SPEECH[1] in merged.cells["text"] and last.texts == (SPEECH[3],)


@pytest.mark.parametrize(
    ("name", "text", "expected", "note"),
    [
        ("a.csv", 'id,text\n1,"Hello\nWell, yes"\n', "Hello\nWell, yes", None),
        ("a.tsv", 'id\ttext\tn\nk\t"a\nb"\tx\n', "a\nb", None),
        ("a.tsv", 'id\ttext\n1\t"if a:\n\tb"\n', "if a:\n\tb", "join lines 2 to 3"),
        ("a.csv", 'text\n"a\nb"\n', "a\nb", "join lines 2 to 3"),
        ("a.tsv", 'id\ttext\n1\t"Hello."\n', "Hello.", "not read as text"),
        ("a.tsv", '"id"\t"text"\n1\t"Hello."\n', "Hello.", None),
        ("a.csv", "id,text\n1,'--and then\n", "'--and then", "begins with an apostrophe"),
        ("a.csv", 'id,text\r\n1,"a\r\nb"\r\n', "a\nb", None),
        ("a.csv", 'id,text\r1,"a\rb"\r', "a\nb", None),
        ("a.csv", 'id,text\n1,"a\r\nb\rc"\n', "a\r\nb\rc", None),
    ],
)
def test_a_cell_that_could_be_read_two_ways_gets_a_note(
    tmp_path, caplog, name, text, expected, note
):
    assert texts(read(tmp_path, name, text)) == [expected]
    assert [note in message for message in caplog.messages] == [True] * bool(note)


def test_a_row_with_too_many_cells_keeps_them(tmp_path):
    [entry] = read(tmp_path, "a.csv", "id,text\n1,Well, yes\n")
    assert "more cells" in entry.problem and list(entry.cells.values()) == ["1", "Well", " yes"]


def test_a_formula_with_no_value_is_kept_but_not_read_as_a_text(tmp_path, caplog):
    rows = [["text", "n"], ["a", "=1+1"], ["b", None], ["=A2&A3", 3], ["#N/A", 4]]
    save_book(tmp_path / "a.xlsx", rows)
    entries = read(tmp_path, "a.xlsx", None)
    assert [list(entry.cells.values()) for entry in entries] == rows[1:]
    assert texts(entries[:2]) == ["a", "b"] and "as in B2" in caplog.text
    assert "no stored value" in entries[2].problem and "error" in entries[3].problem


def test_json_loses_no_key(tmp_path):
    twice = '{"text": "a", "text": "b"}'
    assert "'text' twice" in read(tmp_path, "a.jsonl", f'{{"text": "c"}}\n{twice}')[1].problem
    with pytest.raises(GptkitError, match="'text' twice"):
        read(tmp_path, "a.json", f"[{twice}]")
    for keyed in ('{"q7": {"text": "a"}}', '{"text": {"q7": "a"}}'):
        assert read(tmp_path, "a.json", keyed)[0].cells == {"key": "q7", "text": "a"}


def test_a_file_that_is_named_twice_is_read_once(here):
    (here / "a.csv").write_text("text\none\n")
    (here / "link.csv").symlink_to("a.csv")
    with InputTable.of_files(["a.csv", "*.csv", here / "a.csv"], Reading()) as table:
        assert texts(table.entries()) == ["one"]


def test_a_run_in_which_every_row_fails_leaves_the_earlier_output(tiny, here):
    (here / "out.csv").write_text("good")
    with pytest.raises(GptkitError, match="Every row failed"):
        datasets.score(["", " "], tiny.model, output="out.csv")
    with pytest.raises(GptkitError, match="Every row failed"):
        datasets.extract(["", " "], tiny.model, capture="hook_embed", output="acts")
    assert {path.name: path.read_text() for path in here.iterdir()} == {"out.csv": "good"}
