"""A command's output is edited in a spreadsheet and becomes its next input, month after month."""

import csv
import datetime
import json
import logging
import sys
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import questions, write_csv, write_workbook

import depcnn_jax as dj
from depcnn_jax.inference.runtime import command_line
from depcnn_jax.inputs.example import plain
from depcnn_jax.inputs.files import own_columns, sheets
from depcnn_jax.inputs.files.columns import by_column
from depcnn_jax.inputs.files.outputs import input_columns
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.tasks import TASKS
from depcnn_jax.trees.tree import as_string

CELLS = ["=) thanks", "@bank", "+44 20 7946 0008", " leading", " =1", "\t=1", "-5", "007", "#N/A"]
CELLS += ["'tis", "'@bank' they said", "''=1", 'a "b", c;d', "a\rb", "a\r\nb\n", "_x0041_", "é€"]
ROWS = [(as_string(question.text), question.label) for question in questions()[::9]]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, **layout):
    return list(read_examples(path, Layout(keep_fields=True, **layout), need_labels=True))


def copied(path, *forms, **layout):
    """Writes a file's rows in each format in turn, and returns the last file."""
    for trip, form in enumerate(forms):
        examples, path = read(path, **layout), f"trip{trip}.{form}"
        columns = input_columns(examples, own_columns.AUDIT)
        sheets.write_table(path, form, columns, [], [(example, []) for example in examples])
    return path


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def write_json_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


# Cells, types and dialects.


@pytest.mark.parametrize("first", ["csv", "xlsx", "json", "jsonl", "parquet"])
@pytest.mark.parametrize("second", sheets.FORMATS)
def test_a_cell_reads_as_it_first_did_and_is_no_formula(first, second):
    header, rows = ["text", "label", "=note"], [[cell] * 3 for cell in CELLS]
    records = [dict(zip(header, row, strict=True)) for row in rows]
    write_csv("a.csv", header, rows)
    write_workbook("a.xlsx", One=[header, *rows])
    write_json_lines("a.jsonl", records)
    Path("a.json").write_text(json.dumps(records))
    pq.write_table(pa.Table.from_pylist(records), "a.parquet")

    def reading(path):
        return [(plain(e.text), e.label, e.fields[2]) for e in read(path)]

    original = reading(f"a.{first}")
    assert [cell for _, _, (_, cell) in original[:9]] == CELLS[:9]
    assert reading(copied(f"a.{first}", second, second, second, "xlsx", "csv")) == original
    assert reading(f"trip2.{second}") == original
    starts = {cell.lstrip()[:2] for row in table("trip4.csv") for cell in row}
    assert {start for start in starts if start[:1] in {*"=+-@"}} == {"-5"}
    book = openpyxl.load_workbook("trip3.xlsx")
    assert "f" not in {cell.data_type for row in book.active for cell in row}


def test_a_sheet_that_a_spreadsheet_saved_as_a_workbook_has_the_same_texts():
    write_csv("a.csv", ["text", "label"], [["=) thanks", "-"]])
    [example] = read(write_workbook("b.xlsx", One=table(copied("a.csv", "csv"))))
    assert (example.text, example.label) == ("=) thanks", "-")


def test_json_keeps_its_types():
    line = '{"text": "a", "label": 1.50, "ok": true, "n": 2.0, "id": 12345678901234567890, '
    line += '"code": "7", "tags": [1, "é"], "none": null, "tiny": 1e-07}\n'
    Path("a.jsonl").write_text(line, "utf-8")
    assert Path(copied("a.jsonl", "jsonl", "jsonl")).read_text("utf-8") == line

    [_, cells] = openpyxl.load_workbook(copied("a.jsonl", "xlsx", "xlsx")).active.values
    assert cells[:6] == ("a", 1.5, True, 2, "12345678901234567890", "7") and cells[2] is True
    assert Path(copied("trip1.xlsx", "jsonl")).read_text("utf-8").startswith(line[:50])


def test_a_workbook_keeps_its_types_and_formats():
    day = datetime.datetime(2024, 3, 1)
    shown = [("a", "General"), (7, "000"), (day, "dd.mm.yyyy"), (1234.5, '#,##0.00 "€"')]
    shown += [(day.replace(hour=9), "d/m/yy h:mm"), (0.1, "0%"), (False, "General")]
    shown += [(datetime.time(9, 30), "h:mm"), ("#DIV/0!", "General"), ("'@a' said", "General")]
    book = openpyxl.Workbook()
    book.active.append(["text", "label", *"abcdefgh"])
    for place, (value, number_format) in enumerate(shown, 1):
        book.active.cell(2, place, value).number_format = number_format
    book.save("a.xlsx")
    cells = openpyxl.load_workbook(copied("a.xlsx", "xlsx", "xlsx")).active[2]
    assert [(cell.value, cell.number_format) for cell in cells] == shown
    assert "".join(cell.data_type for cell in cells) == "sndndnbdes"


def test_parquet_keeps_its_types():
    record = {"text": "a", "label": 3, "price": 2.5, "ok": True, "day": datetime.date(2024, 3, 1)}
    pq.write_table(pa.Table.from_pylist([record]), "a.parquet")
    [_, cells] = openpyxl.load_workbook(copied("a.parquet", "xlsx")).active.values
    assert cells == ("a", 3, 2.5, True, datetime.datetime(2024, 3, 1))
    written = Path(copied("a.parquet", "jsonl")).read_text()
    assert written == json.dumps(record | {"day": "2024-03-01"}) + "\n"


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("\ufefftext;label;sum\r\n é, ja;x;1,5\r\n", "utf-8"),
        ('text,label\n"a\rb",x\n', "utf-8"),
        ('sep=|\n"text"|"label"\n"a"|"x"\n', "utf-8"),
        ("text;label\r\né;x\r\n", "cp1252"),
        ("text\tlabel\r\né;x\ty\r\n", "utf-16"),
    ],
)
def test_csv_keeps_its_dialect(content, encoding):
    Path("a.csv").write_bytes(content.encode(encoding))
    again = copied("a.csv", "csv", "csv", encoding=encoding)
    assert Path(again).read_bytes() == content.encode(encoding)


def test_quotes_that_are_plain_text_stay_so():
    content = 'text\tlabel\n"Card" has not come\tx\nmy 5" card is "lost\ty\n'
    Path("a.tsv").write_text(content)
    assert Path(copied("a.tsv", "tsv", "tsv", format="raw_tsv")).read_text() == content
    assert table(copied("a.tsv", "csv", format="raw_tsv"))[1] == ['"Card" has not come', "x"]


def test_what_the_inputs_encoding_cannot_hold_is_refused():
    [example] = read(write_csv("a.csv", ["text", "label"], [["a", "x"]]), encoding="cp1252")
    with pytest.raises(dj.UserError, match=r"b.csv keeps .* cp1252, which has no '卡'; name"):
        sheets.write_table("b.csv", "csv", [], ["prediction"], [(example, ["卡"])])
    assert not Path("b.csv").exists()


@pytest.mark.parametrize("form", sheets.FORMATS)
@pytest.mark.parametrize(
    "labels",
    [
        [{"label": ["a"]}, {"label": []}, {"label": None}, {}],
        [{"a": 1, "b": 0}, {"a": 0, "b": None}, {"b": 1}, {}],
    ],
)
def test_a_label_that_is_not_known_does_not_become_absent(form, labels):
    def reading(path):
        return [(e.label, e.observed_labels) for e in read(path, label_sets=True)]

    path = write_json_lines("a.jsonl", [{"text": "hi"} | label for label in labels])
    assert reading(copied(path, form, form, label_sets=True)) == reading(path)


def test_a_workbooks_error_does_not_become_a_class():
    write_workbook("a.xlsx", One=[["text", "label"], ["a", "#N/A"]])
    assert [read(copied("a.xlsx", form))[0].label for form in sheets.FORMATS] == [""] * 4


# A command's own columns.


@pytest.mark.parametrize(
    ("command", "columns"),
    [
        # Those with a star are the command's. Each holds 1, unless it says otherwise.
        ("AUDIT", "row *new_row *suggestion *suspicion *conflicts_with"),
        ("AUDIT", "row text *suggestion *suspicion"),
        ("AUDIT", "text *suggestion label *row *suspicion *conflicts_with"),
        ("AUDIT", "*row *suggestion checked *suspicion *conflicts_with row2"),
        ("AUDIT", "*row *suggestion suspicion=fraud *conflicts_with"),
        ("AUDIT", "*row *suggestion *suspicion *new_row *new_suggestion *new_suspicion"),
        ("AUDIT", "suggestion text *row *new_suggestion *suspicion"),
        ("AUDIT", "row suggestion text suspicion"),
        ("AUDIT", "*conflicts_with label row text *suspicion id *suggestion"),
        ("SUGGEST", "text label row"),
        ("PREDICT", "score *prediction *confidence *probability_gone *familiarity *reason="),
        ("PREDICT", "*prediction right *top1 *top1_probability *familiarity=0,93 *reason= length"),
        ("PREDICT", "*prediction *reason=empty_text corrections=typo probability_churn"),
        ("PREDICT", "old_prediction new_prediction *prediction *familiarity=1E-08"),
        ("PREDICT", "prediction confidence reason=late"),
        ("PREDICT", "prediction confidence reason="),
        ("PREDICT", "prediction confidence reason= *new_prediction *familiarity *new_reason="),
        ("GATE", "change=2% *row *new_change=fixed *old_prediction *new_prediction"),
        ("ANSWER", "answer *new_answer *match_question *match_score type"),
        ("DEDUPE", "group=shoes size"),
        ("DEDUPE", "group text size"),
    ],
)
def test_a_commands_columns_are_told_from_the_users(command, columns):
    specs = [(spec if "=" in spec else f"{spec}=1").split("=") for spec in columns.split()]
    record = by_column((name.lstrip("*"), cell) for name, cell in specs)
    found = getattr(own_columns, command).among([record])
    assert list(found.values()) == [name.startswith("*") for name, _ in specs]


@pytest.mark.parametrize(
    ("groups", "sizes", "is_own"),
    [
        ("0,0,2,,4,2", "2,2,2,,1,2", True),
        ("0,1,2,0", "2,1,1,2", True),
        ("4,2,0,,", "1,2,2,,", True),  # Sorted, with one row of each group and two new rows.
        ("100,101,100", "36,37,38", False),
        ("1,1,2", "2,2,1", False),
        ("0,0,1", "2,2,1", False),
        ("0,1,2", "36,37,38", False),
    ],
)
def test_a_group_and_a_size_are_replaced_only_if_dedupe_wrote_them(groups, sizes, is_own):
    rows = zip(groups.split(","), sizes.split(","), strict=True)
    records = [by_column([("group", group), ("size", size)]) for group, size in rows]
    assert [*own_columns.DEDUPE.among(records).values()] == [is_own] * 2


COMMANDS = {
    "predict": ["--model={model}", "--input={input}", "--tree_stats", "--model_id"],
    "audit": ["--config=classify:svm", "--config.data.folds=2", "--config.data.train={input}"],
    "suggest": ["--input={input}", "--count=100"],
    "answer": ["--faq=faq.csv", "--classifier={model}", "--input={input}"],
    "dedupe": ["--input={input}"],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_replaces_its_own_columns_and_keeps_the_users(cli, workdir, command):
    header = ["id", "text", "label", "answer", "size", "reason", "score", "row"]
    rows = [[str(n), *row, "yes", "42", "late", "0.5", str(n + 70)] for n, row in enumerate(ROWS)]
    write_csv("0.csv", header, rows)
    write_csv("faq.csv", ["id", "question", "answer"], [row[:3] for row in rows])
    for source, output in [("0.csv", "1.csv"), ("1.csv", "2.xlsx"), ("2.xlsx", "3.csv")]:
        flags = (flag.format(model=workdir, input=source) for flag in COMMANDS[command])
        assert cli(command, *flags, f"--output={output}")[0] == 0
    (names, *first), (last_names, *last) = table("1.csv"), table("3.csv")
    assert last_names == names and names[:8] == header
    assert sorted(row[:8] for row in last) == sorted(row[:8] for row in first)
    assert len(last) > 30 and all(row[:8] in rows for row in last)
    if "new_row" in names:
        ids = [row[0] for row in openpyxl.load_workbook("2.xlsx").active.values]
        assert all(ids[int(row[8]) - 1] == row[0] for row in last)
    else:
        assert last == first


def test_an_earlier_models_columns_go(cli, workdir):
    stale = {"prediction": "gone", "confidence": 1, "probability_gone": 1, "reason": ""}
    write_csv("a.csv", ["text", *stale, "checked"], [["Who knows?", *stale.values(), "x"]])
    assert (
        cli("predict", f"--model={workdir}", "--input=a.csv", "--top=1", "--output=b.xlsx")[0] == 0
    )
    names, cells = openpyxl.load_workbook("b.xlsx").active.values
    added = ["prediction", "confidence", "top1", "top1_probability", "familiarity", "reason"]
    assert [*names] == ["text", "checked", *added] and cells[1:3] == ("x", "person")
    [result] = dj.load(workdir).predict(["Who knows?"])
    assert cells[3] == cells[5] == pytest.approx(result["probabilities"]["person"], abs=1e-5)


def test_the_gate_replaces_its_own_columns(workdir):
    header = ["text", "label", "row", "change", "old_prediction", "new_prediction"]
    write_csv("a.csv", header, [["Who knows the way?", "person", 9, "fixed", "time", "person"]])
    dj.evaluate(workdir, "a.csv", against=workdir, output="b.csv")
    assert table("b.csv") == [header]


def test_a_commands_columns_are_no_labels(caplog):
    rows = [[f"text {n}", n % 2, 1 - n % 2, n, 1 + (n == 0)] for n in range(20)]
    write_csv("a.csv", ["text", "cat", "dog", "group", "size"], rows)
    with caplog.at_level(logging.WARNING):
        assert {e.observed_labels for e in read("a.csv", label_sets=True)} == {("cat", "dog")}
    assert not caplog.text


# An export reads no tables.


@pytest.mark.parametrize(
    ("task", "name", "content", "remedy"),
    [
        ("classify", "a.CSV", "text\nhi\n", "depcnn predict"),
        ("classify", "a.tsv", "body\nhi\n", "depcnn predict"),
        ("classify", "a.xlsx", "PK", "depcnn predict"),
        ("classify", "a.jsonl", '"hi"\n', "add --jsonl"),
        ("classify", "a", 'id;"Text"\n1;hi\n', "depcnn predict"),
        ("duplicates", "a.tsv", "text1\ttext2\na\tb\n", "depcnn predict"),
        ("duplicates", "a.tsv", "a\tb\n", ""),
        ("classify", "a.txt", "text, or call\n", ""),
    ],
)
def test_an_export_says_that_it_reads_lines(capfd, monkeypatch, task, name, content, remedy):
    model = SimpleNamespace(
        fitted_task=TASKS[task](),
        check=lambda options: None,
        examples=lambda values, unit: values,
        stream=lambda values, *_: values,
    )
    Path(name).write_text(content)
    monkeypatch.setattr(sys, "argv", ["mine", f"--input={name}"])
    status, (out, log) = command_line.main(model, "mine"), capfd.readouterr()
    assert (status, out.count("\n"), log.count("\n")) == ((1, 0, 1) if remedy else (0, 1, 0))
    assert not remedy or ("reads one text a line" in log and remedy in log)
