"""A span model has all that other models have. Only the marks tell a sentence's rows apart."""

import csv
import dataclasses
import re
import shlex
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from example_spans import incidents
from helpers import json_lines, probabilities, python, write_csv
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.experiments.jobs.workdir import stored_settings
from depcnn_jax.experiments.reporting.summary import summary
from depcnn_jax.inputs.text.marks import Marked, without_tags
from depcnn_jax.support.storage import read_json

FORWARD = "The <e1>leak</e1> caused the <e2>fire</e2> before the delay."
BACKWARD = "The <e2>leak</e2> caused the <e1>fire</e1> before the delay."
PLAIN = without_tags(FORWARD)
UNRELATED = "The leak caused the <e1>fire</e1> before the <e2>delay</e2>."
NAMES = ("span", "start", "end", "span2", "start2", "end2")


def config_for(path, recipe="blend"):
    config = dj.load_config(f"classify_spans:{recipe}")
    config.data.train = str(path)
    config.model.update(filters=16, layers=1)
    config.train.update(epochs=4, learning_rate=0.02, average=0.0)
    config.review.update(baseline=False, errors=0)
    return config


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A blend with a network. One test row is long, and has a wrong label."""
    folder = tmp_path_factory.mktemp("spans")
    config = config_for(write_csv(folder / "rows.csv", ["text", "label"], incidents(60)))
    wrong = ("<script> " + "and so on " * 30 + FORWARD, "Other")
    config.data.test = write_csv(folder / "test.csv", ["text", "label"], [wrong, *incidents(9, 1)])
    config.review.errors = 1
    with (
        mock.patch("depcnn_jax.experiments.reporting.figures.save_figures"),
        mock.patch("depcnn_jax.experiments.reporting.figures.data_uri", return_value=""),
        mock.patch("depcnn_jax.experiments.fitting.blend.trains_a_network", return_value=True),
    ):
        dj.train_and_evaluate(config, folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return dj.load(run)


@pytest.fixture
def sample(tmp_path):
    return write_csv(tmp_path / "sample.csv", ["text", "label"], incidents(120, 2))


def test_a_result_names_its_spans_and_bad_marks_cost_only_their_own(model):
    bad = ["The <e1>leak caused the <e2>fire</e2>", "The <e1>leak</e1>", PLAIN]
    forward, *refused, empty, backward = model.predict([FORWARD, *bad, " ", BACKWARD])
    assert [forward[name] for name in NAMES] == ["leak", 4, 8, "fire", 20, 24]
    assert [backward[name] for name in NAMES] == ["fire", 20, 24, "leak", 4, 8]
    assert (forward["prediction"], backward["prediction"]) == ("causes", "is caused by")
    alone = model.predict([FORWARD, BACKWARD])
    assert_allclose(probabilities([forward, backward]), probabilities(alone), atol=1e-5)
    for result in refused:
        assert (result["prediction"], result["span"], result["reason"]) == (None, None, "bad_marks")
    assert "</e1>" in refused[0]["marks_error"] and empty["reason"] == "empty_text"
    with pytest.raises(dj.UserError, match=r"mark <e1>.*<e2>.*terms="):
        model.predict([PLAIN, ""])


def test_terms_give_what_tags_would(model):
    texts = ["Nothing. Only a leak.", PLAIN, ""]
    nothing, *found, empty = model.predict(texts, terms=["FIRE", "leak"])
    assert (nothing["index"], nothing["reason"]) == (0, "no_terms")
    assert (empty["index"], empty["reason"]) == (2, "empty_text")
    tagged = model.predict([FORWARD, BACKWARD])
    assert [[r[n] for n in ("index", *NAMES)] for r in found] == [
        [1, *map(r.get, NAMES)] for r in tagged
    ]
    assert_allclose(probabilities(found), probabilities(tagged), atol=1e-5)

    long = "It was a day like any other. " * 2000
    first, _ = model.predict([long + PLAIN], terms=["fire", "leak"])
    assert (first["start"], first["prediction"]) == (len(long) + 4, "causes")


def test_a_model_that_has_learnt_one_order_is_asked_about_that_alone(tmp_path, caplog):
    """It would take the later span for the first, and be confidently wrong."""
    rows = [row for row in incidents(20) if row[1] != "is caused by"]
    rows.append(("A <e2>storm</e2> caused <e1>this</e1>.", "causes"))  # Tagged by mistake.
    config = config_for(write_csv(tmp_path / "a.csv", ["text", "label"], rows), "svm_chars")
    dj.train_and_evaluate(config, tmp_path / "run")
    model = dj.load(tmp_path / "run")
    [result] = model.predict([PLAIN], terms=["fire", "leak"])
    assert (result["span"], result["span2"], result["prediction"]) == ("leak", "fire", "causes")
    [result], [explanation] = model.predict([BACKWARD]), model.explain([BACKWARD])
    assert (result["span"], result["prediction"], result["reason"]) == ("fire", None, "bad_marks")
    assert "e1 before e2" in result["marks_error"] == explanation.marks_error
    both = [(f"Then {text}", "causes") for text in (FORWARD, BACKWARD)]
    scores = dj.evaluate(model, write_csv(tmp_path / "b.csv", ["text", "label"], both))
    assert scores["accuracy"] == 0.5 and "1 rows get no prediction" in caplog.text

    dj.export(tmp_path / "run", folder := tmp_path / "in_order")
    program = f"import in_order; print(len(in_order.predict([{PLAIN!r}], terms=['fire', 'leak'])))"
    assert python("-c", program, cwd=folder).stdout == "1\n"


def test_the_only_order_may_be_the_reverse():
    texts, labels = [f"{word} {BACKWARD}" for word in "abcdefgh"], ["x", "y"] * 4
    estimator = dj.TextClassifier("svm").fit(texts, labels)
    [result] = estimator.model_.predict([PLAIN + " <e<e1>1>"], terms=["fire", "leak"])
    assert (result["span"], result["span2"]) == ("fire", "leak")
    with pytest.raises(dj.UserError, match=r"text 2: .*e2 before e1"):
        estimator.predict([BACKWARD, FORWARD])


def test_suggest_reads_span_columns_from_a_pipe(cli):
    write_csv("pool.csv", ["text", "span"], [(PLAIN, span) for span in ("leak", "fire", "leak")])
    with Path("pool.csv").open() as stdin, mock.patch("sys.stdin", stdin):
        cli("suggest", "--input=-", "--format=csv", "--count=3", "--output=next.csv")
    assert sorted(row["span"] for row in rows_of("next.csv")) == ["fire", "leak"]


def test_a_task_of_whole_texts_does_not_pass_over_marks_in_silence(cli):
    for config, label in (("regress", "1.5"), ("multilabel", "a;b")):
        write_csv("tags.csv", ["text", "label"], [(FORWARD, label)] * 9)
        status, _, log = cli(f"--config={config}:svm", "--config.data.train=tags.csv")
        assert status == 1 and "classify_spans" in log
    write_csv("words.csv", ["text", "Span", "label"], [(PLAIN, "leak", "causes")])
    _, _, log = cli("--config=classify:svm", "--config.data.train=words.csv")
    assert "'Span' is not read" in log


def test_predicting_files(run, cli):
    write_csv("tags.csv", ["id", "text"], enumerate([FORWARD, "<e1>leak", BACKWARD]))
    status, out, log = cli("predict", f"--model={run}", "--input=tags.csv")
    first, bad, _ = json_lines(out)
    assert first["text"][first["start2"] : first["end2"]] == first["span2"] == "fire"
    assert (status, bad["text"], bad["reason"]) == (0, "<e1>leak", "bad_marks") and "line 3" in log

    columns = [(PLAIN, "leak", "fire"), (PLAIN, "storm", "fire"), (PLAIN, "fire", "leak")]
    write_csv("words.csv", ["text", "span", "span2"], columns)
    for name in ("tags", "words"):
        for source, target in ((name, "once"), ("once", "twice")):
            flags = f"--input={source}.csv", f"--output={target}.csv"
            assert cli("predict", f"--model={run}", *flags)[0] == 0
        rows = rows_of("once.csv")
        assert [(row["start"], row["prediction"], row["reason"]) for row in rows] == [
            ("4", "causes", ""),
            ("", "", "bad_marks"),
            ("20", "is caused by", ""),
        ]
        again = rows_of("twice.csv")
        assert again[::2] == rows[::2] and again[1]["reason"] == "bad_marks"
    assert rows[1]["span"] == "storm" and "storm" in rows[1]["marks_error"]


def test_predicting_files_with_terms(run, cli, workdir):
    write_csv("new.csv", ["text", "start"], [("Two\nlines", "Monday"), (PLAIN, "Friday")])
    Path("terms.txt").write_text("\ufefffire\r\n\r\nLeak")
    write_csv("terms.csv", ["Term", "kind"], [("fire", 1), ("leak", 2)])
    command = "predict", f"--model={run}", "--input=new.csv"
    records = json_lines(cli(*command, "--terms=terms.txt")[1])
    wanted = [(2, None, None), (3, "leak", "causes"), (3, "fire", "is caused by")]
    assert [(r["row"], r["span"], r["prediction"]) for r in records] == wanted
    cli(*command, "--terms=terms.csv", "--output=found.csv")
    assert [(r["row"], r["start"], r["new_start"], r["reason"]) for r in rows_of("found.csv")] == [
        ("2", "Monday", "", "no_terms"),
        ("3", "Friday", "4", ""),
        ("3", "Friday", "20", ""),
    ]

    Path("plain.txt").write_text(PLAIN)
    for arguments, cause in {
        (*command[:2], "--input=plain.txt"): "--terms=FILE",
        (*command, "--terms=new.csv"): "no column 'term'",
        (*command, "--terms=terms.csv", "--output=terms.csv"): "would be lost",
        (*command, "--terms=terms.txt", f"--model={workdir}"): "reads no marked spans",
    }.items():
        status, out, log = cli(*arguments)
        assert (status, out, log.count("\n")) == (1, "", 1) and cause in log


def test_explanations_show_the_spans_and_the_path(model, run):
    long = "so " * 300 + FORWARD.replace("leak", "<b>leak")
    backward, far, bad = explanations = model.explain([BACKWARD, long, "<e1><i>"])
    [text] = backward.texts
    assert (text.spans, text.path, backward.prediction) == (
        [[4], [1]],
        [4, 3, 2, 1],
        "is caused by",
    )
    assert bad.prediction is None and "</e1>" in bad.marks_error
    assert far.texts[0].spans == [[301, 302, 303, 304], [307]]
    assert far._repr_html_().count('class="word"') == 8 + 7 + 4
    settings = dataclasses.replace(model.preprocessor.settings, max_length=20)
    short = model.replace(preprocessor=dataclasses.replace(model.preprocessor, settings=settings))
    [cut] = short.explain([long])[0].texts
    assert [cut.words[span[-1]] for span in cut.spans] == ["leak", "fire"]
    assert cut.words_cut == len(far.texts[0].words) - len(cut.words) > 280
    for page in (explanations.to_html(), explanations._repr_html_()):
        assert page.count('class="edge path"') == 6 and page.count('<rect class="e2"') == 2
        assert "<e1>" not in page and "<i>" not in page
    report = (run / "report.html").read_text()
    assert report.count('class="edge path"') == 3 and "<script>" not in report
    assert "&lt;e1&gt;leak&lt;/e1&gt;" in report


def test_vectors_depend_on_the_marks_and_no_tag_is_a_word(model):
    forward, backward, again = model.embed([FORWARD, BACKWARD, FORWARD])
    assert_allclose(forward, again, atol=1e-6)
    assert np.linalg.norm(forward - backward) > 0.5
    first, second = model.inspect([FORWARD, BACKWARD])
    assert " ".join(first.tree.words) == "the leak caused the fire before the delay ."
    assert np.abs(first.vectors - second.vectors).max() > 1e-3
    with pytest.raises(dj.UserError, match="<e1>"):
        model.embed([PLAIN])


def test_the_summarys_commands_work_and_its_examples_show_their_spans(run, cli):
    flags = ["--config=classify_spans", "--config.data.train=my rows.csv"]
    with mock.patch("sys.argv", ["depcnn"]):
        lines = summary(read_json(run / "metrics.json"), stored_settings(run), run, (), flags)
    assert f"  depcnn {shlex.join(flags)} --config.parser=spacy:en_core_web_lg" in lines
    example = lines[lines.index("Some test predictions:") + 1]
    assert re.match(r"  '\.\.\..{1,20}<e1>leak</e1> caused the <e2>fire</e2> before", example)
    Path("NEW.txt").write_text(PLAIN)
    Path("TERMS.txt").write_text("leak\nfire\n")
    outputs = []
    for line in lines[-3:]:
        echo, _, command = line.rpartition(" | ")
        Path("stdin").write_text(" ".join(shlex.split(echo)[1:]))
        with Path("stdin").open() as stdin, mock.patch("sys.stdin", stdin):
            outputs += json_lines(cli(*shlex.split(command, comments=True)[1:])[1])
    assert [result["prediction"] for result in outputs] == ["causes", "causes", "is caused by"]
    assert 'class="edge path"' in Path("why.html").read_text()


def test_audit_finds_a_wrong_label_and_no_conflict_among_a_sentences_rows(tmp_path):
    rows = list(dict.fromkeys(incidents(40, 3)))
    rows[7] = (rows[7][0], "causes")
    findings = dj.audit(config_for(write_csv(tmp_path / "a.csv", ["text", "label"], rows)))
    first = findings["rows"][0]
    assert (first["row"], first["suggestion"], findings["conflicts"]) == (9, "is caused by", [])


@pytest.mark.parametrize("has_model", [True, False])
@pytest.mark.parametrize("form", ["tags", "columns"])
def test_suggest_tells_a_sentences_rows_from_copies(model, tmp_path, has_model, form):
    texts = [f"Then {text}" for text in (FORWARD, BACKWARD, UNRELATED, FORWARD, FORWARD)]
    header, rows = ["text"], list(zip(texts))
    if form == "columns":
        marked = map(Marked.from_tags, texts)
        header += ["span", "span2"]
        rows = [(text, *(text[a:b] for a, b in spans)) for text, spans in marked]
    pool = write_csv(tmp_path / "pool.csv", header, rows + [("Some <e1>more",)] * has_model)
    picks = dj.suggest(model if has_model else None, pool, 5)
    assert sorted(row["row"] for row in picks) == [2, 3, 4]
    assert len(dj.suggest(model if has_model else None, pool, 2)) == 2


def test_calibrating(run, sample, tmp_path):
    promise = dj.calibrate(run, sample, 0.05, tmp_path / "release")
    assert promise["answered"] > 0.8 and promise["error"] < 0.02
    assert dj.evaluate(tmp_path / "release", sample)["answered_error"] < 0.02


def test_the_gate_holds_a_span_model_against_one_of_whole_texts(model, sample, tmp_path):
    config = dj.load_config("classify:svm")
    rows = [(without_tags(text), label) for text, label in incidents(30, 2)]
    config.data.train = write_csv(tmp_path / "whole.csv", ["text", "label"], rows)
    config.data.check_labels = False
    config.review.update(baseline=False, errors=0)
    dj.train_and_evaluate(config, whole := tmp_path / "whole")
    alone = dj.evaluate(model, sample)
    better, worse = (
        dj.evaluate(model, sample, against=whole),
        dj.evaluate(whole, sample, against=model),
    )
    assert better["passed"] and not worse["passed"] and alone["accuracy"] > 0.95
    assert better["old"]["accuracy"] == worse["new"]["accuracy"] == pytest.approx(1 / 3, abs=0.02)
    assert better["learnt_rows_left_out"] > alone["learnt_rows_left_out"] + 30


def test_comparing_with_the_tree_controls(run, tmp_path):
    changes = {"data.train": str(run.parent / "rows.csv"), "review.baseline": False}
    grid = {"model.trees": ["chain", "random"]}
    with mock.patch("depcnn_jax.experiments.fitting.blend.trains_a_network", return_value=False):
        results = dj.compare("classify_spans", grid, tmp_path, changes=changes, seeds=1)
    scores = [cell["runs"][0]["test"]["accuracy"] for cell in results["cells"]]
    assert len(scores) == 2 and min(scores) > 0.8


def test_answer_and_dedupe_refuse_in_one_line(run, cli):
    write_csv("faq.csv", ["question", "answer"], [("a", "b")])
    Path("new.txt").write_text(FORWARD)
    for command in (
        ("dedupe", f"--model={run}"),
        ("answer", "--faq=faq.csv", f"--model={run}"),
        ("answer", "--faq=faq.csv", f"--classifier={run}"),
    ):
        status, _, log = cli(*command, "--input=new.txt")
        assert (status, log.count("\n")) == (1, 1) and "classifies the marked spans" in log


@pytest.mark.parametrize("int8", [False, True])
def test_an_export_gives_the_models_results(model, sample, tmp_path, int8):
    folder = tmp_path / "span_model"
    checked = dj.export(model, folder, int8=int8, input=sample)
    assert checked["mean_difference"] < (0.02 if int8 else 1e-5)
    Path(terms := tmp_path / "terms.txt").write_text("leak\nfire\n")
    lines = f"{PLAIN}\nNo such words\n"
    found = json_lines(
        python("-m", folder.name, f"--terms={terms}", input=lines, cwd=folder).stdout
    )
    wanted = model.predict(lines.splitlines(), terms=["leak", "fire"])
    for name in ("index", "prediction", "reason", *NAMES):
        assert [result.get(name) for result in found] == [result.get(name) for result in wanted]
    assert_allclose(
        probabilities(found[:2]), probabilities(wanted[:2]), atol=0.05 if int8 else 1e-4
    )
    [program] = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    printed = python("-c", program + "print(results[0]['prediction'])", cwd=folder).stdout
    assert printed == "causes\n"
