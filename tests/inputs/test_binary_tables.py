"""Workbooks, Parquet files and fastText's lines."""

import datetime
import re
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write_workbook, write_zip

from depcnn_jax import UserError
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.tasks import TASKS

SHEET = "xl/worksheets/sheet1.xml"


def edit(path, part, pattern, replacement):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    parts[part], changes = re.subn(pattern, replacement, parts[part].decode())
    assert changes == 1
    write_zip(path, parts)


def read(path, need_labels=True, **layout):
    examples = read_examples(str(path), Layout(**layout), need_labels=need_labels)
    return [(*example.texts, example.label) for example in examples]


def test_a_workbook_as_users_keep_it(tmp_path):
    rows = [["Tickets, March"], [], [None, "id", "LABEL ", "Text"], [None, 1, "007", "two\nlines"]]
    rows += [[], [None, 2, "NA", "café", None, "a note at the side"], [None, 3, "x"]]
    path = write_workbook(tmp_path / "A.XLSX", Notes=[["Read me"]], Empty=[], Tickets=rows)
    assert read(path) == [("two\nlines", "007"), ("café", "NA"), ("", "x")]
    examples = read_examples(path, Layout(), need_labels=True)
    assert [example.place for example in examples] == ["row 4", "row 6", "row 7"]


def test_a_workbooks_cells_stay_as_typed(tmp_path):
    values = [1, 1.0, 2.5, 0.1 + 0.2, True, datetime.date(2024, 3, 1), "a_x000D_\nb", "_x0041_", 7]
    values += [1.1, 1.125]
    book = openpyxl.Workbook()
    for value in ["text", *values]:
        book.active.append([value])
    book.active["A10"].number_format = "000"
    book.active["A11"].number_format = book.active["A12"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    expected = [
        "1",
        "1",
        "2.5",
        "0.3",
        "TRUE",
        "2024-03-01",
        "a\r\nb",
        "_x0041_",
        "007",
        "1.10",
        "1.125",
    ]
    assert [text for text, _ in read(tmp_path / "a.xlsx", need_labels=False)] == expected


@pytest.mark.parametrize(
    ("saved", "computed", "expected"),
    [
        ("><f>) hi</f><v>0</v>", False, "=) hi"),
        ("><f>) hi</f><v/>", False, "=) hi"),
        ("><f>1-1</f><v>0</v>", True, "0"),
        (' t="str"><f>B9</f><v>hi</v>', True, "hi"),
        (' t="str"><f>B9</f><v></v>', True, ""),
        (' t="e"><f>NA()</f><v>#N/A</v>', True, ""),
    ],
)
def test_a_formula_is_its_result_if_it_has_one(tmp_path, saved, computed, expected):
    rows = [["text", "label"], ["=1", "x"], ["after", "y"]]
    path = write_workbook(tmp_path / "a.xlsx", One=rows)
    edit(path, SHEET, '<c r="A2".*?</c>', f'<c r="A2"{saved}</c>')
    if computed:
        edit(path, "xl/workbook.xml", 'calcId="124519"', 'calcId="191029"')
    assert read(path) == [(expected, "x"), ("after", "y")]


def test_a_workbook_that_misstates_its_size_loses_no_row(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", One=[["text", "label"], ["a", "x"], ["b", "y"]])
    edit(path, SHEET, 'dimension ref="A1:B3"', 'dimension ref="A1"')
    assert read(path) == [("a", "x"), ("b", "y")]


def test_two_sheets_that_fit_need_a_choice(tmp_path):
    sheets = {name: [["text", "label"], [name, "x"]] for name in ("May", "June")}
    path = write_workbook(tmp_path / "a.xlsx", **sheets)
    with pytest.raises(UserError, match=r"'May', 'June' each .*data.sheet"):
        read(path)
    with pytest.raises(UserError, match="did you mean June"):
        read(path, sheet="Jun")
    with pytest.raises(UserError, match="no column 'body'; its columns are 'text', 'label'"):
        read(path, renamed={"text": "body"})
    assert read(path, sheet="June") == [("June", "x")]

    book = openpyxl.load_workbook(path)
    book["June"].sheet_state = "hidden"
    book.save(path)
    assert read(path) == [("May", "x")]


def test_pairs_in_a_workbook_and_in_parquet(tmp_path):
    columns = {"text1": ["a", "c"], "text2": ["b", "d"], "label": [True, False]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    write_workbook(tmp_path / "a.xlsx", One=[list(columns), *zip(*columns.values(), strict=True)])
    for name in ("a.parquet", "a.xlsx"):
        task = TASKS["duplicates"]()
        rows = task.read_labels(
            read_examples(str(tmp_path / name), Layout(task.roles), need_labels=True)
        )
        assert [(*row.texts, row.label) for row in rows] == [("a", "b", "1"), ("c", "d", "0")]


def test_parquet_values_stay_as_typed(tmp_path):
    texts = pa.array(["NA", None, "é"]).dictionary_encode()
    table = pa.table({"tags": [[1], [], None], "Label": [1.0, float("nan"), 2.5], "text": texts})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    assert read(tmp_path / "a.parquet") == [("NA", "1"), ("", ""), ("é", "2.5")]
    with pytest.raises(UserError, match="row 1: the label is a list"):
        read(tmp_path / "a.parquet", renamed={"label": "tags"})


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
@pytest.mark.parametrize("content", [b"", b"text,label\na,b\n", b"\xd0\xcf\x11\xe0 encrypted"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"cannot read .*{name} .* CSV"):
        read(tmp_path / name)


def test_fasttext_lines(tmp_path):
    path = tmp_path / "cooking.train"
    path.write_text("__label__a one two\r\n\nthree __label__007\n__label__a\tx__label__y\nbare\n")
    found = [(e.text, e.label) for e in load_examples(str(path), "train", Layout())]
    assert found == [("one two", "a"), ("three", "007"), ("x__label__y", "a")]

    path.write_text("__label__a one\n__label__a __label__b two\n")
    with pytest.raises(UserError, match="line 2: it has 2 labels"):
        read(path)
    assert read(path, need_labels=False) == [("one", "a"), ("two", "a b")]
