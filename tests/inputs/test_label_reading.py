"""Labels that are easy to misread: positions, nulls, codes, marks in numbers, partial sheets."""

import copy
import datetime
import gc
import io
import json
import math
import pickle
from decimal import Decimal
from pathlib import Path

import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import write_csv, write_workbook

import depcnn_jax as dj
from depcnn_jax.apps.release.file_scores import evaluate_file
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.fit import fit_model
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.inference.folder import save
from depcnn_jax.inference.linear.classifiers import Rows, svm
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.splits import Splitter
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.tasks.multilabel import MultiLabel


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inputs(name, path, **keys):
    config = dj.load_config(name if ":" in name else f"{name}:svm")
    config.update_from_flattened_dict({"data.train": str(path), **keys})
    return Inputs(run_settings(config))


def labels(name, path, **keys):
    return [example.label for example in inputs(name, path, **keys).given.train]


def trained(name, path, **keys):
    data = inputs(name, path, **keys)
    train, dev, _ = data.encode(data.splits())
    return fit_model(data, train, dev).model


def evaluated(model, path):
    return evaluate_file(model, str(path), model.fitted_task.layout({}, prefix="--"))


def table(cells, name="a.csv", word="text"):
    return write_csv(name, ["text", "label"], [(f"{word} {n}", c) for n, c in enumerate(cells)])


def parquet(**columns):
    count = len(next(iter(columns.values())))
    texts = {"text": [f"text {n}" for n in range(count)]}
    pyarrow.parquet.write_table(pa.table(texts | columns), "a.parquet")
    return "a.parquet"


def jsonl(**columns):
    rows = enumerate(zip(*columns.values(), strict=True))
    records = ({"text": f"text {n}"} | dict(zip(columns, row, strict=True)) for n, row in rows)
    Path("a.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return "a.jsonl"


def sheet(name="a.csv", **columns):
    """None is a failed lookup."""
    cells = (["#N/A" if cell is None else cell for cell in column] for column in columns.values())
    rows = [[f"text {n}", *row] for n, row in enumerate(zip(*cells, strict=True))]
    if name.endswith(".xlsx"):
        return write_workbook(name, a=[["text", *columns], *rows])
    return write_csv(name, ["text", *columns], rows)


def workbook(**columns):
    return sheet("a.xlsx", **columns)


VECTORS = [[0, 1, 0], [1, 0, 1], [0, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    "write",
    [
        lambda: table(map(str, VECTORS)),
        lambda: table(str(np.array(v, float)) for v in VECTORS),
        lambda: table(str(tuple(map(bool, v))) for v in VECTORS),
        lambda: table(",".join(map(str, v)) for v in VECTORS),
        lambda: parquet(label=VECTORS),
        lambda: parquet(label=[list(map(Decimal, v)) for v in VECTORS]),
        lambda: jsonl(label=[list(map(bool, v)) for v in VECTORS]),
    ],
)
def test_lists_of_0s_and_1s_are_labels_by_position(write):
    assert labels("multilabel", write()) == [["1"], ["0", "2"], [], ["0", "1", "2"]]


def test_other_lists_stay_names_and_one_that_breaks_the_pattern_is_refused():
    for lists in ([[3, 7], [1], [0, 1]], [[0, 1], [0, 1], [0], [1]], [[3, 7], [0, 1], [2, 7]]):
        assert labels("multilabel", table(map(str, lists))) == [[*map(str, v)] for v in lists]
    assert labels("multilabel", table(["[0, 1]", "[1, 0]"])) == [["1"], ["0"]]
    for odd in ([0, 1], [0, 2, 1]):
        with pytest.raises(dj.UserError, match=r"line 6: .* among lists of 3 0s and 1s"):
            labels("multilabel", table(map(str, [*VECTORS, odd])))


@pytest.mark.parametrize("write", [parquet, jsonl, sheet, workbook])
def test_a_null_is_a_missing_label_and_an_empty_cell_is_the_empty_set(write, caplog):
    assert labels("multilabel", write(label=["a;b", None, "", "a"])) == [["a", "b"], [], ["a"]]
    assert "skipped 1 rows" in caplog.text


@pytest.mark.parametrize("write", [parquet, jsonl, sheet, workbook])
def test_a_null_among_0s_and_1s_is_unknown(write):
    data = inputs("multilabel", write(a=[1, 0, None, None, 1], b=[None, 1, 0, None, 1]))
    expected = [[1, np.nan], [0, 1], [np.nan, 0], [1, 1]]
    np.testing.assert_array_equal(data.task.targets(data.given.train), expected)


def test_where_only_crosses_are_written_a_null_is_a_blank():
    data = inputs("multilabel", parquet(a=["x", None, "x"], b=[None, "x", "x"]))
    assert data.task.targets(data.given.train).tolist() == [[1, 0], [0, 1], [1, 1]]


def test_full_width_digits_are_read_and_a_total_under_few_crosses_is_refused():
    assert labels("multilabel", sheet(a=["\uff11", "\uff10"], b=[0, 1])) == [["a"], ["b"]]
    with pytest.raises(dj.UserError, match="line 6: the column 'a' has '3'"):
        labels("multilabel", sheet(a=["x", "", "x", "x", 3], b=["", "x", "", "", 1]))


def test_a_rows_labels_keep_the_order_that_stored_runs_were_hashed_with():
    assert labels("multilabel", sheet(a=["", "x"], b=["x", "x"])) == [["b"], ["b", "a"]]


def test_a_label_that_was_not_judged_counts_nowhere():
    task = MultiLabel(classes=["a", "b"], thresholds=[0.5, 0.77])
    examples = [dj.Example(("t",), names, observed_labels=("a",)) for names in (["a"], [])]
    logits = np.array([[math.log(3), 9], [0.1, 9]], "f4")
    chances = [0.75, 1 / (1 + math.exp(0.1))]
    assert task.scores(examples, logits) == pytest.approx(
        {"micro_f1": 2 / 3, "macro_f1": 2 / 3, "accuracy": 0.5}
        | {"likelihood": math.sqrt(math.prod(chances))}
    )
    assert np.mean(task.outcomes(examples, logits)) == pytest.approx(2 / 3)
    assert task.errors(examples, logits).tolist() == [1]
    assert task.record(examples[0], {})["unjudged"] == ["b"]
    assert np.array(task.loss(logits, task.targets(examples))) == pytest.approx(-np.log(chances))
    calibrated = task.calibrate(examples, logits)
    assert calibrated == task.calibrate(examples, logits * [1, -1])
    assert calibrated.thresholds[1] == 0.77


def test_an_svm_leaves_out_the_rows_where_a_label_is_unknown():
    features = np.array([[1.0, 0], [0, 1], *[[1, 0]] * 5])
    targets = np.array([[1], [0], *[[np.nan]] * 5])
    rows = Rows(features, targets, np.ones(7), 1, "sets")
    with_them, without = (svm(r)(1.0).logits(features) for r in (rows, rows.subset(np.arange(2))))
    assert with_them == pytest.approx(without)
    assert with_them[0, 0] > 0


def test_a_continued_network_keeps_the_labels_that_a_sheet_has_no_column_for():
    def write(name, columns, endings):
        texts = [f"{a} {b} {c}" for a in words for b in words for c in endings]
        rows = [(text, *(int(column in text) for column in columns)) for text in texts]
        return write_csv(name, ["text", *columns], rows)

    words = ["card", "fee", "pin"]
    keys = {"model.embedding": "rand", "model.dim": 8, "train.epochs": 1, "parser": "chain"}
    first = trained("multilabel:average", write("a.csv", ["card", "fee"], "uvw"), **keys)
    save(first, Path("first"))
    path = write("b.csv", ["fee", "pin"], "hjklmxyz")
    second = trained("multilabel:average", path, init_from="first", **keys)
    before, after = (model.predict(["card fee", "pin pin"]) for model in (first, second))
    for old, new in zip(before, after, strict=True):
        assert new["probabilities"]["card"] == pytest.approx(old["probabilities"]["card"], abs=1e-3)
    assert second.fitted_task.thresholds[0] == first.fitted_task.thresholds[0]
    assert evaluated(second, write("c.csv", ["fee", "pin"], "qs"))["micro_f1"] > 0.95


@pytest.mark.parametrize(
    ("cells", "mark", "numbers"),
    [
        (["80", "2.500", "1.250.000", "1.234,5"], ",", [80, 2500, 1250000, 1234.5]),
        (["80", "2.500", "1,00,000", "1 234.5"], ".", [80, 2.5, 100000, 1234.5]),
        (["80", "2.500", "0.125"], "", [80, 2.5, 0.125]),
        (["80", "2,500", "3,5"], "", [80, 2.5, 3.5]),
    ],
)
def test_marks_in_numbers_are_read_as_stated_or_as_the_file_shows(cells, mark, numbers):
    assert labels("regress", table(cells), **{"data.decimal_mark": mark}) == numbers


@pytest.mark.parametrize("write", [parquet, jsonl, workbook])
def test_a_cell_that_is_stored_as_a_number_is_not_ambiguous(write):
    for mark in ("", ","):
        assert labels("regress", write(label=[80, 2.125]), **{"data.decimal_mark": mark}) == [
            80,
            2.125,
        ]


def test_ambiguous_numbers_are_refused_in_training_and_in_evaluate():
    path = table(["80", "2.500", "5.000"], "b.csv", "new")
    with pytest.raises(dj.UserError, match=r"line 3: .*config.data.decimal_mark=',' if it is 2500"):
        labels("regress", path)
    with pytest.raises(dj.UserError, match=r"line 2: .* has the decimal mark '\.'"):
        labels("regress", table(["3.5", "4"]), **{"data.decimal_mark": ","})

    model = trained("regress", table(["0.5", "1.5"] * 5))
    with pytest.raises(dj.UserError, match=r"line 3: .* --decimal_mark=',' if it is 2500"):
        evaluated(model, path)
    layout = model.fitted_task.layout({"decimal_mark": ","})
    assert evaluate_file(model, str(path), layout)["mae"] == pytest.approx(7580 / 3, abs=1.5)


def test_a_key_keeps_labels_as_typed(caplog):
    cells = ["mA", "MA", "250", "250.0"]
    assert inputs("classify", table(cells * 3)).task.classes == ("250", "mA")
    assert "data.exact_labels" in caplog.text
    model = trained("classify", table(cells * 3), **{"data.exact_labels": True})
    save(model, Path("model"))
    task = dj.load("model").fitted_task
    examples = [dj.Example(("t",), label) for label in ("250", "250.0", "MA", "mA", "Ma")]
    assert task.targets(examples).tolist() == [0, 1, 2, 3, -1]
    assert task.scores(examples, np.eye(4)[[0, 0, 2, 2, 2]])["accuracy"] == 0.4
    assert Classify(classes=["Ma"], exact_labels=True).warm_start(task).classes[-1] == "Ma"

    rows = [dj.Example((f"t{n}",), "MA" if n else "mA") for n in range(3)]
    for seed in range(9):
        assert rows[0] in Splitter(seed, exact_labels=True).hold_out(rows)[0]


@pytest.mark.parametrize("count", [13, 60])
def test_codes_that_look_like_fractions_are_classes(count):
    codes = [f"{250 + 3 * n}.{n % 9 + 1}" for n in range(count)]
    assert labels("classify", table(codes * 5)) == codes * 5


def test_ratings_that_fill_a_scale_are_not():
    with pytest.raises(dj.UserError, match="--config=regress"):
        labels("classify", table([n / 10 for n in range(10, 51)] * 5))


@pytest.mark.parametrize("name", ["classify", "multilabel"])
def test_evaluate_refuses_a_file_with_no_label_that_the_model_knows(name):
    model = trained(name, table(["a", "b", "" if name == "multilabel" else "a"] * 4))
    for cells, cause in ((["", ""], "no labels|no row with"), (["y", "z"], "no label that the")):
        with pytest.raises(dj.UserError, match=cause):
            evaluated(model, table(cells, word="new"))
    with pytest.raises(dj.UserError, match=r"no label that the model knows|no column 'label'"):
        evaluated(model, sheet(other=[0, 1]))
    assert evaluated(model, table(["a", "z"], word="new"))["examples"] == 2


def test_parquet_is_read_whatever_its_other_columns_hold():
    nanoseconds = pa.timestamp("ns")
    path = parquet(
        label=pa.array([Decimal(0), Decimal("10.5")], pa.decimal128(38, 9)),
        id=[12345678901.0, 1e-7],
        at=pa.array([1, None], nanoseconds),
        zoned=pa.array([1, 0], pa.timestamp("ns", "UTC")),
        took=pa.array([1, 2], pa.duration("ns")),
        far=pa.array([3_000_000, 0], pa.date32()),
        clock=pa.array([1, 0], pa.time64("ns")),
        nested=pa.array([[{"at": 1}], []], pa.list_(pa.struct({"at": nanoseconds}))),
    )
    first, second = read_examples(path, Layout(keep_fields=True), need_labels=True)
    assert [(e.label, e.id) for e in (first, second)] == [
        ("0", "12345678901"),
        ("10.5", "0.0000001"),
    ]
    assert dict(first.fields)["at"] == "1970-01-01 00:00:00.000000001"
    assert dict(first.fields)["took"] in ("1 ns", "0 days 00:00:00.000000001")  # With pandas.
    assert dict(second.fields)["far"] == str(datetime.date(1970, 1, 1))


def conllu(label, extra):
    rows = enumerate(zip(label, extra, strict=True))
    word = "1\tword{}\t_\t_\t_\t_\t0\troot\t_\t_\n\n".format
    lines = (f"# label = {a}\n" + bool(b) * f"# extra = {b}\n" + word(n) for n, (a, b) in rows)
    Path("a.conllu").write_text("".join(lines))
    return "a.conllu"


@pytest.mark.parametrize("write", [parquet, jsonl, sheet, workbook, conllu])
def test_a_column_marks_the_rows_that_stay_in_training(write):
    key = {"data.train_only_column": "Extra"}
    path = write(label=[*"ababab"], extra=["", "1", "TRUE", "no", "x", "0"])
    marks = [example.train_only for example in inputs("classify", path, **key).given.train]
    assert marks == [False, True, True, False, True, False]
    with pytest.raises(dj.UserError, match=r"(line|row) \d: the column 'Extra' has 'maybe'"):
        inputs("classify", write(label=[*"ab"], extra=["", "maybe"]), **key)
    with pytest.raises(dj.UserError, match=r"no column 'other'.*train_only_column"):
        inputs("classify", path, **{"data.train_only_column": "other"})


def test_that_column_is_no_label_and_a_prepared_copy_keeps_it_and_the_unknown_cells():
    key = {"data.train_only_column": "extra"}
    path = sheet(a=[1, 0, 1], b=[0, 1, None], extra=[1, 0, 0])
    data = inputs("multilabel", path, **key)
    assert data.task.classes == ("a", "b")
    assert next(read_examples(str(path), data.task.layout({}), need_labels=True)).label == '["a"]'
    data.prepare()
    Path(path).unlink()
    assert inputs("multilabel", path, **key).given == data.given


TEXTS = ["lost card", "card gone", "pay fee", "what fee", "one", "two", "three"]


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["a", "a", "b", "b", math.nan, None, " "], ["a", "b"]),
        (["a", "a", "b", "b", *[math.nan] * 3], ["a", "b"]),
        ([0, 0, 1, 1, None, None, ""], [0, 1]),
        (np.array([0, 0, 1, 1, *[np.nan] * 3]), [0, 1]),
        ([["a"], ["a", ""], ["b"], ["b", None], None, math.nan, ""], ["a", "b"]),
        ([[1, 0], [1, None], [0, 1], [0, 1], *[[math.nan] * 2] * 3], [0, 1]),
    ],
)
def test_the_classifier_skips_rows_with_no_label(y, classes, caplog):
    model = dj.TextClassifier("svm").fit(TEXTS, y)
    assert model.classes_.tolist() == classes
    assert len(model.model_.classes) == 2
    assert "skipped 3 rows" in caplog.text
    assert model.score(TEXTS, y) == model.score(TEXTS[:4], y[:4])


def test_the_estimators_keep_labels_as_typed_and_skip_missing_numbers():
    y = ["mA", "mA", "MA", "MA"]
    model = dj.TextClassifier("svm", config={"data.exact_labels": True}).fit(TEXTS[:4] * 3, y * 3)
    assert model.predict(["card", "fee"]).tolist() == ["mA", "MA"]
    regressor = dj.TextRegressor("svm").fit(TEXTS, [1.125, 1.125, 80, 80, None, math.nan, ""])
    assert regressor.model_.fitted_task.limits == (1.125, 80)


def test_an_unpickled_estimator_pickles_again_when_the_first_is_gone():
    def through_joblib(estimator):
        joblib.dump(estimator, file := io.BytesIO())
        return joblib.load(io.BytesIO(file.getvalue()))

    def with_a_copied_model(estimator):
        estimator.model_ = pickle.loads(pickle.dumps(estimator.model_.replace()))
        return estimator

    Path("vectors.txt").write_text("card 1 0\nfee 0 1\n")
    model = dj.TextClassifier(vectors="vectors.txt").fit(TEXTS[:4], [*"aabb"])
    expected = model.predict_proba(TEXTS)
    for again in (through_joblib, copy.deepcopy, with_a_copied_model, through_joblib):
        model = again(model)
        gc.collect()
    assert pickle.loads(pickle.dumps(model)).predict_proba(TEXTS) == pytest.approx(expected)
