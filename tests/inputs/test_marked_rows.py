"""The three ways in which a file marks spans, and what bad marks get."""

import csv
import json

import pytest

import depcnn_jax
from depcnn_jax import Tree, UserError, read_trees
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.part import hash_examples
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files import sheets
from depcnn_jax.inputs.files.outputs import input_columns
from depcnn_jax.inputs.files.own_columns import AUDIT
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.files.workbooks import write_workbook
from depcnn_jax.inputs.fingerprints import LearntRows, row_fingerprints
from depcnn_jax.inputs.parsers.base import checked_types
from depcnn_jax.inputs.sources import keep_examples, load_examples
from depcnn_jax.inputs.splits import Splits, copy_groups, without_learnt_rows
from depcnn_jax.inputs.text.marks import Marked, count_spans
from depcnn_jax.inputs.text.span_columns import tagged_text
from depcnn_jax.models.catalog import ENCODERS

SPANS = Layout(has_spans=True)
# Each with the ordinals of its spans.
TAGGED = {
    "The <e1>soup</e1> was <e2>cold</e2>": (0, 0),
    "  <e2>Soups</e2>, a  soup and more <e1>soup</e1>": (1, 0),
    "@chef 😀 cafe\u0301\nthe <e1>pea\u00a0soup</e1><e2>!</e2>": (0, 0),
    "<e1>汤</e1>很好，<e2>汤</e2>太贵": (0, 1),
    "<e1>room <e2>12</e2> key</e1>": (0, 0),
}


def records(form):
    for tagged, ordinals in TAGGED.items():
        text, spans = Marked.from_tags(tagged)
        record = {"text": tagged if form == "tags" else text, "label": "a"}
        for n, (start, end), ordinal in zip(("", "2"), spans, ordinals, strict=True):
            if form in ("words", "both"):
                record |= {f"span{n}": text[start:end], f"ordinal{n}": ordinal}
            if form in ("offsets", "both"):
                record |= {f"start{n}": float(start), f"end{n}": end}
        yield record


def write(path, rows):
    rows = list(rows)
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    if path.suffix == ".xlsx":
        write_workbook(str(path), table)
    elif path.suffix == ".parquet":
        pyarrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
        parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(table)
    return str(path)


def texts(path, need_labels=True):
    return [e.text for e in read_examples(str(path), SPANS, need_labels=need_labels)]


@pytest.mark.parametrize("form", ["tags", "words", "offsets", "both"])
@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl", "json", "xlsx", "parquet"])
def test_every_form_reads_alike_in_every_format(tmp_path, form, kind):
    path = write(tmp_path / f"rows.{kind}", records(form))
    assert texts(path) == texts(path, need_labels=False) == list(TAGGED)


@pytest.mark.parametrize("form", ["words", "offsets"])
@pytest.mark.parametrize("kind", sheets.FORMATS)
def test_a_sheet_keeps_the_users_columns_and_marks_the_same_spans(tmp_path, form, kind):
    layout = Layout(has_spans=True, keep_fields=True)
    path = write(tmp_path / "rows.csv", records(form))
    rows = list(read_examples(path, layout, need_labels=True))
    output = str(tmp_path / f"sheet.{kind}")
    sheets.write_table(output, kind, input_columns(rows, AUDIT), [], [(row, []) for row in rows])
    again = list(read_examples(output, layout, need_labels=True))
    assert [row.text for row in again] == list(TAGGED)
    assert [dict(row.fields)["text"] for row in again] == [r["text"] for r in records(form)]


def test_offsets_may_count_an_apostrophe_that_was_typed(tmp_path):
    path = write(tmp_path / "rows.csv", [{"text": "'@chef the soup", "start": 11, "end": 15}])
    assert texts(path, need_labels=False) == ["@chef the <e1>soup</e1>"]


@pytest.mark.parametrize("four", ["4", " 4 ", "4.0", "4,00", "4E+00", "4.000000e+00"])
def test_offsets_are_read_however_a_program_spelt_them(four):
    cells = {"start": four, "end": "8", "start2": "NA", "end2": "NaN"}
    assert tagged_text("hot soup", cells) == "hot <e1>soup</e1>"


def test_a_dict_has_the_keys_of_the_columns():
    assert checked_types(records("words")) == checked_types(records("offsets")) == list(TAGGED)
    record = {"text": "hot soup", "span": "soup", "ordinal": float("nan"), "span2": None}
    assert checked_types([record]) == ["hot <e1>soup</e1>"]


@pytest.mark.parametrize(
    ("text", "span", "tagged"),
    [
        ("Soup or soup", "soup", "Soup or <e1>soup</e1>"),
        ("SOUP, the cook's", "soup", "<e1>SOUP</e1>, the cook's"),
        ("cafe or cafe\u0301", "café", "cafe or <e1>cafe\u0301</e1>"),
        ("cafe or café", "cafe", "<e1>cafe</e1> or café"),
        ("chef\u2019s \n soup", "chef's soup", "<e1>chef\u2019s \n soup</e1>"),
        ("I like C++ (a lot)", "C++", "I like <e1>C++</e1> (a lot)"),
        ("the tag </e1> broke it", "tag", "the <e1>tag</e1> \uff1c/e1> broke it"),
        ("soup or <e1>soup</e1>", "soup", "soup or <e1>soup</e1>"),
    ],
)
def test_words_are_found_whole_and_in_any_spelling(text, span, tagged):
    assert tagged_text(text, {"span": span}) == tagged


@pytest.mark.parametrize(
    ("text", "cells", "cause"),
    [
        ("hot soups", {"span": "soup"}, "does not have 'soup'"),
        ("soup or soup", {"span": "soup"}, "2 times.*ordinal"),
        ("soup or soup", {"span": "soup", "ordinal": "2"}, "ordinal is 2"),
        ("hot soup", {"span": "soup", "start": "3", "end": "7"}, "give ' sou', and span is"),
        ("hot soup", {"start": "4", "end": "9"}, "of 8 characters"),
        ("hot soup", {"start": "4", "end": "4"}, "are 4 and 4"),
        ("hot soup", {"start": "3", "end": "4"}, "no words"),
        ("hot soup", {"start": "4"}, "only one of start and end"),
        ("hot soup", {"start": "-4", "end": "8"}, "whole number"),
        ("hot soup", {"start": "4.5", "end": "8"}, "whole number"),
        ("hot soup", {"span2": "soup"}, "no first"),
        ("<e1>hot</e1> soup", {"span": "soup"}, "disagree"),
        ("<e1>a</e1> or a", {"span": "a", "ordinal": "1"}, "disagree"),
        ("hot <e1>soup", {}, "one </e1>"),
        ("hot <e2>soup</e2>", {}, "one <e1>"),
        ("hot <e1>\u00ad</e1>soup", {}, "no words"),
    ],
)
def test_bad_marks_name_their_cause(text, cells, cause):
    marked = tagged_text(text, cells)
    assert marked == text
    with pytest.raises(UserError, match=cause):
        count_spans(marked)


def aspects(count=40, column="span"):
    return [
        {"text": f"the soup at table {n} and the bill", column: span, "label": label}
        for n in range(count)
        for span, label in [("soup", "good"), ("bill", "bad")]
    ]


def test_training_skips_a_few_bad_rows_and_refuses_many(tmp_path, caplog):
    rows = aspects()
    rows[1]["span"], rows[2]["span"], rows[3]["span"] = "rice", "", ""
    rows[3]["text"] = "<e1>two</e1> <e2>spans</e2>"
    path = write(tmp_path / "rows.csv", rows)
    assert len(load_examples(path, "train", SPANS)) == 77
    assert "skipped 3 rows with bad marks (line 3, line 4, line 5)" in caplog.text
    assert len(texts(path, need_labels=False)) == 80
    for row in rows[4:10]:
        row["span"] = "rice"
    with pytest.raises(UserError, match=r"line 3: the text does not have 'rice'.*9 of 80"):
        load_examples(write(tmp_path / "rows.csv", rows), "train", SPANS)


def inputs_of(config, path, **keys):
    return Inputs(run_settings(changed_config(config, {"data.train": path, **keys})))


def test_classify_names_the_config_for_spans(tmp_path):
    recurring = write(tmp_path / "aspects.csv", aspects(column="aspect"))
    rows = [row | {"text": tagged_text(row["text"], row)} for row in aspects()]
    for path in (recurring, write(tmp_path / "tags.csv", rows)):
        with pytest.raises(UserError, match=r"line 2: .*--config=classify_spans"):
            inputs_of("classify:svm_chars", path)
        assert inputs_of("classify:svm_chars", path, **{"data.check_labels": False})
    with pytest.raises(UserError, match=r"marks no span.*the column span"):
        inputs_of("classify_spans:svm_chars", recurring)


def as_tree(place, **features):
    marks = [node == place for node in range(3)]
    return Tree(["soup", "and", "rice"], [-1, 2, 0], features={"span1": marks, **features})


@pytest.mark.parametrize(
    "pair", [("<e1>soup</e1> and rice", "soup and <e1>rice</e1>"), (as_tree(0), as_tree(2))]
)
def test_rows_of_a_sentence_are_no_copies_but_a_learnt_sentence_is_not_new(pair):
    first, second = (Example((text,), "a") for text in pair)
    new = Example(("<e1>tea</e1>",), "a")
    assert copy_groups([first, second, first]).tolist() == [0, 1, 0]
    assert hash_examples([first]) != hash_examples([second])
    learnt = LearntRows().extended([first])
    assert learnt.has([first, second, new]).tolist() == [True, True, False]
    assert learnt.has_fingerprints(row_fingerprints([first, second])).tolist() == [True, False]
    given = Splits([first], [], [second, new])
    assert without_learnt_rows(given, LearntRows(), True).test == [new]
    assert without_learnt_rows(given, LearntRows(), True, whole_test=True).test == given.test


CONLLU = """# label = a
1-2\tdu\t_\t_\t_\t_\t_\t_\t_\tskipped=1
1\tde\t_\tX\t_\t_\t3\tcase\t_\t{}
2\tle\t_\tX\t_\t_\t3\tdet\tnot:a:head\t_
3\tthé\t_\tX\t_\t_\t0\troot\t_\t{}
"""


def test_numbers_in_the_last_column_of_conllu_are_features(tmp_path, cache):
    path = tmp_path / "rows.conllu"
    path.write_text(
        CONLLU.format("w=-.5|Gloss=nan|SpaceAfter=No", "span1=1|w=2e1|Ref=1:2"), "utf-8"
    )
    [(tree, _, _)] = read_trees(path)
    assert tree.features == {"w": (-0.5, 0, 20), "span1": (0, 0, 1)}
    examples = load_examples(str(path), "train", SPANS)
    keep_examples(examples, str(path), "train", SPANS)
    path.unlink()
    assert load_examples(str(path), "train", SPANS)[0].text == tree


def test_other_features_change_no_identity(tmp_path):
    def identities(*cells):
        (tmp_path / "rows.conllu").write_text(CONLLU.format(*cells), "utf-8")
        rows = load_examples(str(tmp_path / "rows.conllu"), "train", Layout())
        return hash_examples(rows), LearntRows().extended(rows).hashes.tolist()

    assert identities("_", "_") == identities("start_char=0", "start_char=3")


def test_features_that_an_encoder_reads_make_another_run(tmp_path, monkeypatch):
    def identities(cell):
        blocks = (CONLLU.format(cell, "_").replace("= a", f"= {label}") for label in "ab")
        (tmp_path / "rows.conllu").write_text("\n".join(blocks), "utf-8")
        keys = {"model.embedding": "rand", "data.check_labels": False}
        return inputs_of("classify:cnn", tmp_path / "rows.conllu", **keys).identities

    assert identities("size=1") == identities("size=2")
    monkeypatch.setattr(ENCODERS["cnn"], "node_features", ("size",))
    assert identities("size=1|other=1") == identities("size=1") != identities("size=2")


def test_a_bad_row_costs_only_its_own_prediction_and_is_left_out_of_a_score(tmp_path, cli):
    train = write(tmp_path / "train.csv", aspects())
    depcnn_jax.train_and_evaluate(
        changed_config("classify_spans:svm_chars", {"data.train": train}), "run"
    )
    rows = [{"text": "a bill for soup", "span": s, "label": "bad"} for s in ("soup", "x", "bill")]
    new = write(tmp_path / "new.csv", rows)
    cli("predict", "--model=run", f"--input={new}", "--output=out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        written = list(csv.DictReader(file))
    assert [{key: row[key] for key in rows[0]} for row in written] == rows
    assert [row["prediction"] for row in written] == ["good", "", "bad"]
    assert [row["reason"] for row in written] == ["", "bad_marks", ""]
    results = depcnn_jax.load("run").predict(rows)
    assert [result["prediction"] for result in results] == ["good", None, "bad"]
    assert "does not have 'x'" in results[1]["marks_error"] == written[1]["marks_error"]
    for path in (new, "out.csv"):
        scores = depcnn_jax.evaluate("run", path)
        assert (scores["examples"], scores["accuracy"]) == (2, 0.5)


def test_audit_and_suggest_tell_the_rows_of_a_sentence_apart(tmp_path):
    rows = aspects(15)
    rows[0]["span"], rows[7]["label"] = "rice", "good"
    config = changed_config(
        "classify_spans:svm_chars", {"data.train": write(tmp_path / "a.csv", rows), "data.folds": 2}
    )
    findings = depcnn_jax.audit(config)
    assert not findings["conflicts"]
    assert [findings["rows"][place]["row"] for place in (0, -1)] == [9, 2]
    assert findings["rows"][0].items() >= rows[7].items()

    pool = [{"text": "soup and bill", "span": span} for span in ("soup", "bill", "soup")]
    picked = depcnn_jax.suggest(None, write(tmp_path / "pool.csv", pool), count=3)
    assert sorted((row["text"], row["span"]) for row in picked) == [
        ("soup and bill", span) for span in ("bill", "soup")
    ]
