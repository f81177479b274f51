import gzip

import pytest

from depcnn_jax import UserError
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.labels import class_ids, class_names
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.tasks import TASKS

ROWS = [("café, please", "007"), ("NA", "null")]
CLEAN = 'text,label\n"café, please",007\nNA,null\n'


def write(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(tmp_path / name)


def read(tmp_path, name, content, need_labels=True, **layout):
    examples = read_examples(
        write(tmp_path, name, content), Layout(**layout), need_labels=need_labels
    )
    return [(example.text, example.label) for example in examples]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("A.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n").strip()),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("a.csv", "sep=;\ntext;label\ncafé, please;007\nNA;null\n"),
        ("a.tsv", "text\tlabel\ncafé, please\t007\nNA\tnull\n"),
        ("a.csv", '"text", "label",\n"café, please", "007 ",\n"NA", "null",\n'),
        ("a.csv", 'id,LABEL ,Text\n1,007,"café, please"\n2,null,NA\n'),
        ("a.csv", 'Tickets, by text\n\ntext,label\n\n"café, please",007\n,\nNA,null\n,\n'),
        ("a.csv", 'text,"Notes\n(any)",label,\n"café, please",,007,a note\nNA,,null,\n'),
        ("a.csv", 'Export,by Bob,2024\ntext,label\n"café, please",007\nNA,null\n'),
        ("a.jsonl", '{"Text": "café, please", "label": "007"}\n\n{"label": "null", "text": "NA"}'),
        ("a.json", '[{"text": "café, please", "label": "007"},\n{"text": "NA", "label": "null"}]'),
    ],
)
def test_a_table_as_users_save_it(tmp_path, name, content):
    assert read(tmp_path, name, content) == read(tmp_path, name, content, False) == ROWS


def test_a_quoted_cell_is_one_text(tmp_path):
    assert read(tmp_path, "a.csv", 'text,label\n"a\n""b"";c",x\n') == [('a\n"b";c', "x")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "text\nHello, world\n"),
        ("a.csv", "\ttext\n0\tHello, world\n"),
        ("a.csv", "sep=;\ntext;\nHello, world;\n"),
        ("a.csv", 'Export,\nid,text\n1,"Hello, world"\n'),
        ("a.csv", f'text,log\n"Hello, world",{"x" * 200_000}\n'),
    ],
    ids=range(5),
)
def test_a_table_of_texts_alone(tmp_path, name, content):
    assert read(tmp_path, name, content, need_labels=False) == [("Hello, world", "")]


@pytest.mark.parametrize(
    "content", ["message,type\nhi,image\nho,text\nhu,video\n", "message\ntext\nho\n"]
)
def test_a_cell_that_says_text_is_not_a_header(tmp_path, content):
    with pytest.raises(UserError, match=r"unless row . is the header.* its columns are 'message'"):
        read(tmp_path, "a.csv", content, need_labels=False)


@pytest.mark.parametrize("texts", [['"Jaws" is great'], ['"so good', "fine", 'a 12"']])
def test_quotes_in_an_unquoted_tsv_never_lose_rows(tmp_path, texts):
    content = "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)
    with pytest.raises(UserError, match=r"line 2: .*raw_tsv"):
        read(tmp_path, "a.tsv", content)
    assert read(tmp_path, "a.tsv", content, format="raw_tsv") == [(text, "x") for text in texts]


def test_stray_quotes_around_a_blank_line_are_noticed(tmp_path):
    with pytest.raises(UserError, match="raw_tsv"):
        read(tmp_path, "a.tsv", 'text\tlabel\n"5 inch\ta\n\nsize 6"\tc\n')


def test_a_whole_number_is_one_label_with_or_without_its_point():
    assert class_ids(["1", "2.0", "2.00", "1.5"], ["1.0", "2"]) == [0, 1, -1, -1]


def test_json_values_stay_as_typed(tmp_path):
    content = '{"text": 1.50, "label": 1}\n{"text": null, "label": true}\n{"text": NaN}'
    assert read(tmp_path, "a.jsonl", content) == [("1.50", "1"), ("", "true"), ("", "")]


def test_every_plain_line_is_a_record(tmp_path):
    texts = [text for text, _ in read(tmp_path, "a.txt", "a\u2028b\x85c\r\n\nd", need_labels=False)]
    assert texts == ["a\u2028b\x85c", "", "d"]


def test_an_empty_text_in_a_table_is_a_record(tmp_path):
    assert read(tmp_path, "a.csv", 'text\n""\na\n', need_labels=False) == [("", ""), ("a", "")]
    assert read(tmp_path, "a.csv", "id,text\n1,\n", need_labels=False) == [("", "")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    with pytest.raises(UserError, match=r"a.csv, line [12]: .*=utf-16 if .*=cp1252 if"):
        read(tmp_path, "a.csv", CLEAN.encode(encoding))
    assert read(tmp_path, "a.csv", CLEAN.encode(encoding), encoding=encoding) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "Tickets\nbody;label\na;b\n",
            "no column 'text'; its columns are 'body', 'label' .*the first 50 lines",
        ),
        (
            "a.jsonl",
            '{"text": "a", "tag": "b"}',
            "no column 'label'; its columns are 'text', 'tag'",
        ),
        ("a.csv", "text,Text,label\n", "two columns are named 'text'"),
        ("a.csv", "text,label\na,b\nc, d,e\n", "line 3: 3 cells under a header of 2"),
        ("a.csv", "text,label,\na,b,\nc, d,e,\n", "line 3: 4 cells under a header of 2"),
        ("a.csv", 'text,label\n"a,b\nc,d\n', "line 2: a quote is out of place"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n{"text"', "line 2: not valid JSON"),
        ("a.jsonl", '"a"', "line 1: expected an object"),
        ("a.jsonl", '{"text": ["a"], "label": "b"}', "line 1: .* list"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "Compressed file ended"),
        ("a.docx", "", "cannot read .docx files"),
        ("a.txt", "a", "no labels"),
        ("a.csv", "", "no row with both"),
        ("a.csv", "text,label\n", "no row with both"),
        ("a.csv", "text,label\na,b\nc,B\n", "only the class 'b'"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        examples = load_examples(write(tmp_path, name, content), "train", Layout())
        TASKS["classify"]().check_variety(examples)


def test_incomplete_rows_and_second_spellings_are_reported(tmp_path, caplog):
    content = "text,label\na,billing\n ,billing\nb,\nc,Billing\nd,billing \ne,tech\n"
    examples = load_examples(write(tmp_path, "a.csv", content), "train", Layout())
    assert [example.text for example in examples] == ["a", "c", "d", "e"]
    assert class_names([example.label for example in examples], "a.csv") == ["billing", "tech"]
    assert "skipped 2 rows with no text or no label (line 3, line 4)" in caplog.text
    assert "'Billing' as 'billing'" in caplog.text
