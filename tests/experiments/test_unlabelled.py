"""A run with a pool: what the student learns, what it may not rest on, and what it keeps."""

import dataclasses
import json
import pickle
from pathlib import Path
from unittest import mock

import check_recovery
import numpy as np
import pytest
from helpers import made_up, write_csv
from traffic import Traffic, relabelled, write_pool, write_rows

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.experiments.config.recipes import RECIPES
from depcnn_jax.experiments.fitting import linear_components, pool_terms
from depcnn_jax.experiments.fitting.fitted import Fitted
from depcnn_jax.experiments.teaching import labelling, pool, teach
from depcnn_jax.experiments.teaching.inputs import open_inputs
from depcnn_jax.experiments.teaching.teacher import source_of
from depcnn_jax.inputs.example import Example
from depcnn_jax.support.storage import read_json
from depcnn_jax.support.terms import hashed
from depcnn_jax.tasks import TASKS

TOPICS = ("card", "refund", "login")
PRIVATE = "hello, my card was declined, Orsolya Brandvold sarcoidosis"
LEAN = {"review.errors": 0, "review.baseline": False}


def each(count):
    return dict.fromkeys(TOPICS, count)


def examples(rows):
    return [Example(tuple(texts), label) for *texts, label in rows]


def config_of(folder, name="classify:svm_tfidf", **changes):
    files = {"data.train": folder / "labelled.csv", "data.unlabelled": folder / "pool.csv"}
    return changed_config(name, LEAN | files | {"teacher": "svm_chars"} | changes)


@pytest.fixture
def files(tmp_path):
    traffic = Traffic()
    write_rows(tmp_path / "labelled.csv", traffic.messages(**each(40)))
    write_pool(tmp_path / "pool.csv", traffic.messages(**each(60)))
    return tmp_path


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A blend's run on raw traffic, with each part that a model was fitted to."""
    folder, traffic = tmp_path_factory.mktemp("taught"), Traffic()
    labelled = traffic.messages(card=50, refund=50, login=50, fraud=3)
    rows = {"real": traffic.messages(card=300, refund=30, login=30), "junk": traffic.junk(80)}
    rows |= {"strays": traffic.strays(80), "stock": traffic.stock(100)}
    rows |= {"copies": [(text.upper() + "!", "") for text, _ in labelled], "one": [(PRIVATE, "")]}
    write_rows(folder / "labelled.csv", labelled)
    write_pool(folder / "pool.csv", traffic.shuffled([r for some in rows.values() for r in some]))
    config = config_of(folder, "classify", **{"review.baseline": True})
    with (
        mock.patch.object(teach, "fit_model", wraps=teach.fit_model) as fit,
        mock.patch.object(linear_components, "_folds", wraps=linear_components._folds) as folds,
    ):
        metrics = dj.train_and_evaluate(config, folder / "run")
    parts = [(call.args[1].examples, call.args[2].examples) for call in fit.call_args_list]
    folded = [call.args[2] for call in folds.call_args_list]
    return mock.Mock(**locals())


def test_nothing_rests_on_a_row_that_the_teacher_learnt_or_labelled(taught):
    (teachers, _), _, (students, dev) = taught.parts
    test = [Example((row["text"],), "") for row in map(json.loads, predictions(taught.folder))]
    teacher = dj.load(taught.folder / "run/stages/teacher")
    assert teacher.learnt.has(teachers).all() and not teacher.learnt.has([*dev, *test]).any()
    assert not any(example.by_teacher for example in dev)
    assert taught.folded and not any(part.has_taught_rows for part in taught.folded)
    learnt = {example.text.lower().rstrip("!") for example in students}
    assert learnt.isdisjoint(example.text.lower() for example in [*dev, *test])


def predictions(folder):
    return (folder / "run/predictions.jsonl").read_text().splitlines()


def test_the_baseline_and_the_first_row_are_those_of_a_run_with_no_pool(taught):
    taught.config.data.unlabelled = ""
    plain = dj.train_and_evaluate(taught.config, taught.folder / "plain")
    evidence = [read_json(taught.folder / name / "evidence.json") for name in ("run", "plain")]
    assert evidence[0]["baseline"] == evidence[1]["baseline"] != []
    facts = taught.metrics["unlabelled"]
    assert facts["test"]["without_pool"] == plain["yardstick"]["model"]
    assert facts["test"]["student"] == taught.metrics["yardstick"]["model"]
    assert (facts["rows"], facts["distinct"] - facts["new"]) == (774, 153)


def test_junk_stays_strange_and_a_rare_class_stays(taught):
    learnt = {example.text for example in taught.parts[-1][0] if example.by_teacher}
    shares = {name: np.mean([t in learnt for t, _ in rows]) for name, rows in taught.rows.items()}
    assert shares["real"] > 0.9 and max(shares["junk"], shares["strays"], shares["stock"]) < 0.05
    model = dj.load(taught.folder / "run")
    for name in ("junk", "strays", "stock"):
        results = model.predict(text for text, _ in taught.rows[name])
        assert np.mean([result["familiarity"] < 0.1 for result in results]) > 0.9
    rows = [example for example in taught.parts[-1][0] if not example.by_teacher]
    assert len(model.familiarity.centres) <= len(rows) / 5
    without = dj.load(taught.folder / "run/stages/without_pool")
    texts = [text for text, _ in taught.traffic.messages(fraud=100)]
    found = [sum(r["prediction"] == "fraud" for r in m.predict(texts)) for m in (model, without)]
    assert found[0] >= 0.8 * found[1] > 20


def test_pool_rows_can_be_suggested_and_scored(taught):
    model, real = dj.load(taught.folder / "run"), taught.rows["real"]
    assert not model.learnt.has(examples(real)).any()
    assert len(dj.suggest(model, write_pool(taught.folder / "real.csv", real), count=50)) == 50
    scores = dj.evaluate(model, write_rows(taught.folder / "sample.csv", real))
    assert scores["accuracy"] > 0.95


def test_no_word_of_one_pool_row_is_kept(files):
    rows = [*Traffic(1).messages(**each(60)), (PRIVATE, "")]
    write_pool(files / "pool.csv", rows)
    write_rows(files / "labelled.csv", Traffic().messages(**each(80)))
    small = {"model.encoder": "average", "train.epochs": 1}
    with mock.patch.object(labelling, "_closeness", lambda rows, _: np.ones(len(rows))):
        facts = dj.train_and_evaluate(config_of(files, "classify", **small), files / "run")
    assert facts["unlabelled"]["learnt"] == facts["unlabelled"]["new"]
    paths = [path for path in (files / "run").rglob("*") if path.suffix in (".json", ".html")]
    stored = "".join(path.read_text() for path in paths if path.name != "tokenizer.json").lower()
    secrets = ["orsolya", "brandvold", "sarcoidosis"]
    assert "declined" in stored
    assert not [s for s in [*secrets, *(hashed(s)[1:].lower() for s in secrets)] if s in stored]
    found = check_recovery.recover(files / "run/model", [text for text, _ in rows], set(TOPICS))
    assert found and not {word for each in found.values() for word in each.words} & set(secrets)


@pytest.mark.parametrize("recipe", ["svm_chars", "paragraph_vectors", "average"])
def test_no_word_of_one_pool_pair_is_kept(tmp_path, recipe):
    if recipe == "paragraph_vectors":
        pytest.importorskip("gensim")
    traffic = Traffic()
    write_rows(tmp_path / "labelled.csv", traffic.pairs(40, TOPICS))
    again = "the debit card is rejected, Orsolya Brandvold"
    write_pool(tmp_path / "pool.csv", [*traffic.pairs(10, TOPICS), (PRIVATE, again, "")])
    config = config_of(tmp_path, f"pair_classify:{recipe}", teacher="svm")
    inputs = open_inputs(run_settings(config))
    taught = [dataclasses.replace(e, label="1", by_teacher=True) for e in inputs.pool.examples]
    train, dev, _ = inputs.encode(inputs.splits(), taught)
    terms = train.texts.preprocessor.vocabulary.words
    if recipe != "average":
        terms = teach.fit_model(inputs, train, dev).model.linear[0].features
    stored = str(terms)
    assert "card" in stored
    assert not [s for s in ("orsolya", "rsoly", hashed("sarcoidosis")[1:]) if s in stored]


def test_a_pool_adds_only_its_commonest_terms():
    terms = ["own", hashed("own and rare"), "common", "less common", hashed("rare"), "unused"]
    taught = np.array([0, 2, 2, 2, 3, 3, 4, 4, 4, 4])
    for most, kept in {1: [0, 1, 2], 9: [0, 1, 2, 3]}.items():
        assert [*np.flatnonzero(pool_terms._kept(terms, np.array([0, 1]), taught, most))] == kept


def test_the_summary_the_report_and_the_notice(files, cli):
    flags = ["--config=classify:svm_tfidf", "--config.data.train=labelled.csv"]
    assert "--config.data.unlabelled=FILE" in cli(*flags, "--workdir=plain")[1]
    flags += ["--config.data.unlabelled=pool.csv", "--config.teacher=svm_chars"]
    _, out, _ = cli(*flags, "--workdir=run")
    facts = read_json(files / "run/metrics.json")["unlabelled"]
    for key, name in [("without_pool", "without the pool"), ("student", "student (kept)")]:
        [line] = [line for line in out.splitlines() if line.startswith(f"  {name}")]
        speed = f"{facts['costs'][key]['rows_per_second']:,.0f}"
        assert f"{facts['test'][key]['interval'][0]:.1%} to" in line and line.endswith(speed)
    assert "unlabelled=FILE" not in out and "student (kept)" in Path("run/report.html").read_text()
    assert "--config=classify:transformer" not in out
    assert dj.load("run").teacher_source.endswith("svm_chars.")
    assert "the components svm_chars" in Path("run/model/NOTICE.txt").read_text()


def test_a_pool_that_does_harm_is_not_used(files, cli):
    traffic, wrong = Traffic(1), dict(zip(TOPICS, np.roll(TOPICS, 1), strict=True))
    write_rows("wrong.csv", [(text, wrong[label]) for text, label in traffic.messages(**each(30))])
    write_pool("pool.csv", traffic.messages(**each(400)))
    cli("--config=classify:svm_tfidf", "--config.data.train=wrong.csv", "--workdir=wrong")
    flags = ["--config.data.train=labelled.csv", "--config.data.unlabelled=pool.csv"]
    _, out, _ = cli("--config=classify:svm", *flags, "--config.teacher=wrong", "--workdir=run")
    metrics = read_json(files / "run/metrics.json")
    assert "The pool did harm" in out and "without the pool (kept)" in out
    assert (
        metrics["test"]["accuracy"] > 0.9 > 0.5 > metrics["unlabelled"]["test"]["student"]["value"]
    )
    assert dj.load("run").predict(["my card was declined"])[0]["prediction"] == "card"
    assert "Teacher" not in Path("run/model/NOTICE.txt").read_text()


@pytest.mark.parametrize(
    ("rows", "lost", "won", "is_kept"),
    [(50, 3, 0, True), (50, 5, 3, True), (50, 7, 1, False), (6, 1, 0, True), (6, 3, 0, False)],
)
def test_noise_on_dev_keeps_the_student_and_a_great_loss_does_not(rows, lost, won, is_kept):
    dev = [Example((f"text {'x' * n}",), "a") for n in range(rows)]
    model = mock.Mock(fitted_task=TASKS["classify"](classes=("a", "b")))
    wrong = [(np.arange(rows) >= rows - won), (np.arange(rows) < lost)]
    fits = [Fitted(model, np.eye(2)[errors.astype(int)], {}) for errors in wrong]
    assert teach.dev_verdict(*fits, dev)["kept"] == ("student" if is_kept else "without_pool")


def test_a_saved_teachers_rows_score_nothing(files):
    alone = {"data.unlabelled": "", "teacher": "transformer"}
    dj.train_and_evaluate(config_of(files, **alone), files / "teacher")
    learnt = dj.load(files / "teacher").learnt
    _, dev, test = open_inputs(run_settings(config_of(files, teacher=files / "teacher"))).splits()
    assert (len(dev), len(test)) == (6, 6) and not learnt.has([*dev, *test]).any()

    given = {"data.test": write_rows(files / "test.csv", Traffic(1).messages(**each(5)))}
    for other_split in ({"data.seed": 5}, {"data.assignment": "dealt"}, given):
        config = config_of(files, teacher=files / "teacher", **other_split)
        train, dev, test = open_inputs(run_settings(config)).splits()
        assert learnt.has(train).all() and not learnt.has([*dev, *test]).any()
        assert min(len(dev), len(test)) >= 5

    dj.train_and_evaluate(config_of(files, **alone, **given), files / "of_all")
    with pytest.raises(dj.UserError, match="as the teacher has learnt them; add labelled rows"):
        dj.prepare(config_of(files, teacher=files / "of_all", **given))

    write_rows(files / "labelled.csv", Traffic(2).messages(card=20, refund=20, fraud=20))
    with pytest.raises(dj.UserError, match="as it has 'login' and lacks 'fraud'"):
        dj.prepare(config_of(files, teacher=files / "teacher"))


def test_a_saved_teachers_dev_rows_do_not_score_its_student(files):
    dev = Traffic(1).messages(**each(5))
    alone = {"data.unlabelled": "", "data.dev": write_rows(files / "dev.csv", dev)}
    dj.train_and_evaluate(config_of(files, **alone), files / "teacher")
    dj.train_and_evaluate(config_of(files, teacher=files / "teacher"), files / "run")
    with pytest.raises(dj.UserError, match=r"dev\.csv"):
        dj.evaluate(dj.load(files / "run"), files / "dev.csv")


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        (None, {}, "data.unlabelled: cannot read .*pool.csv"),
        ("text\n \n", {}, "pool.csv has no texts"),
        ("body\nhello\n", {}, "no column 'text'"),
        ("text\nhi\n", {"teacher": "transfomer"}, "no recipe and no folder"),
        ("labelled", {}, "is a copy of a labelled row"),
    ],
)
def test_bad_input_is_refused_before_any_work(files, content, changes, message):
    (files / "pool.csv").unlink()
    if content:
        is_copy = content == "labelled"
        (files / "pool.csv").write_text(
            (files / "labelled.csv").read_text() if is_copy else content
        )
    with pytest.raises(dj.UserError, match=message):
        dj.train_and_evaluate(config_of(files, **changes), files / "run")
    assert not (files / "run").exists()


@pytest.mark.parametrize("stopped_in", [0, 1, 2])
def test_a_run_goes_on_from_any_stage(files, stopped_in):
    config, fit_model = config_of(files), teach.fit_model

    def fit_until_stopped(*arguments):
        if fit.call_count > stopped_in:
            raise KeyboardInterrupt
        return fit_model(*arguments)

    with (
        mock.patch.object(teach, "label_pool", wraps=teach.label_pool) as label,
        mock.patch.object(teach, "fit_model", side_effect=fit_until_stopped) as fit,
    ):
        with pytest.raises(KeyboardInterrupt):
            dj.train_and_evaluate(config, files / "run")
        fit.side_effect = fit_model
        dj.train_and_evaluate(config, files / "run")
    assert (fit.call_count, label.call_count) == (4, 1)
    dj.train_and_evaluate(config, files / "whole/run")
    assert predictions(files) == predictions(files / "whole")


def test_the_pool_loses_the_groups_of_scored_rows(files):
    traffic = Traffic()
    for name in ("labelled.csv", "pool.csv"):
        rows = [(*row, n % 10) for n, row in enumerate(traffic.messages(**each(40)))]
        write_csv(files / name, ["text", "label", "customer"], rows)
    grouped = {"data.group_column": "customer"}
    with mock.patch.object(teach, "fit_model", wraps=teach.fit_model) as fit:
        dj.train_and_evaluate(config_of(files, **grouped), files / "run")
    train = fit.call_args.args[1]
    groups = {row.group for row in train.examples if row.by_teacher}
    assert len(groups) == 8 and groups == {row.group for row in train.labelled.examples}

    # This teacher leaves one group, which dev and test cannot share.
    with pytest.raises(dj.UserError, match="as the teacher has learnt them"):
        dj.prepare(config_of(files, **grouped, teacher=files / "run"))


def test_a_split_by_component_keeps_scored_texts_out_of_either_side(tmp_path):
    labelled, others = (traffic.pairs(40, TOPICS) for traffic in [Traffic()] * 2)
    write_rows(tmp_path / "labelled.csv", labelled)
    shared = [(new[0], old[1], "") for new, old in zip(others, labelled, strict=True)]
    write_pool(tmp_path / "pool.csv", shared)
    config = config_of(tmp_path, "duplicates:svm", **{"data.split": "component", "teacher": "svm"})
    inputs = open_inputs(run_settings(config))
    test = inputs.splits().test
    assert len(inputs.new_rows(test)) == 40 - len(test) < 40


def test_prepare_keeps_the_pool_and_another_pool_is_another_run(files, cache):
    dj.prepare(config_of(files))
    (files / "pool.csv").unlink()
    assert dj.train_and_evaluate(config_of(files), files / "run")["unlabelled"]["distinct"] == 180
    write_pool(files / "pool.csv", Traffic(1).messages(**each(5)))
    with pytest.raises(dj.UserError, match=r"differs in inputs\.unlabelled"):
        dj.train_and_evaluate(config_of(files), files / "run")


def test_folds_and_comparisons(files):
    metrics = dj.train_and_evaluate(config_of(files, **{"data.folds": 2}), files / "run")
    assert metrics["unlabelled"]["test"]["student"] == metrics["yardstick"]["model"]
    assert len(predictions(files)) == 120 and dj.load(files / "run").teacher_source

    changes = {"data.train": files / "labelled.csv", "teacher": "svm"}
    vary = {"data.unlabelled": ["", files / "pool.csv"]}
    results = dj.compare("classify:svm_tfidf", vary, files / "grid", seeds=1, changes=changes)
    assert [len(cell["runs"]) for cell in results["cells"]] == [1, 1]
    assert (files / "grid/runs.jsonl").read_text().count('"kept"') == 1
    assert not [*(files / "grid").rglob("stages")]


def spans():
    traffic = Traffic()
    ones, others = (traffic.shuffled(traffic.messages(**each(100))) for _ in range(2))
    return [
        (f"<e1>{a}</e1> and {b}", label) for (a, label), (b, _) in zip(ones, others, strict=True)
    ]


@pytest.mark.parametrize("task", ["multilabel", "regress", "pair_regress", "classify_spans"])
def test_other_tasks_learn_the_teachers_predictions(tmp_path, task):
    rows = spans() if task == "classify_spans" else made_up(task)
    write_rows(tmp_path / "labelled.csv", rows[:150])
    write_pool(tmp_path / "pool.csv", rows[150:])
    config = config_of(tmp_path, f"{task}:svm_tfidf", teacher="svm")
    with mock.patch.object(teach, "fit_model", wraps=teach.fit_model) as fit:
        assert dj.train_and_evaluate(config, tmp_path / "run")["unlabelled"]["test"]["student"]
    learnt = [example for example in fit.call_args.args[1].examples if example.by_teacher]
    texts = [example.texts if task == "pair_regress" else example.text for example in learnt]
    results = dj.load(tmp_path / "run/stages/teacher").predict(texts)
    assert len(learnt) > 100
    for example, result in zip(learnt, results, strict=True):
        assert example.label == pytest.approx(result["prediction"], abs=1e-4)


def test_a_pool_with_span_columns_skips_bad_marks(tmp_path, caplog):
    write_rows(tmp_path / "labelled.csv", spans()[:60])
    rows = [("my card is lost", "card"), ("my card is lost", "lost"), ("no refund", "parcel")]
    write_csv(tmp_path / "pool.csv", ["text", "span"], rows)
    inputs = open_inputs(run_settings(config_of(tmp_path, "classify_spans:svm")))
    texts = {example.text for example in inputs.pool.examples}
    assert texts == {"my <e1>card</e1> is lost", "my card is <e1>lost</e1>"}
    assert "Skipped 1 unlabelled rows" in caplog.text and "line 4" in caplog.text


def test_an_estimator_takes_a_pool():
    texts, labels = zip(*Traffic().messages(**each(30)), strict=True)
    others = [f"{text} zebra" for text, _ in Traffic(1).messages(**each(30))]
    classifier = dj.TextClassifier("svm_chars", config={"teacher": "svm"})
    copy = pickle.loads(pickle.dumps(classifier.fit(texts, labels, unlabelled=others)))
    assert "zebra" in copy.model_.linear[0].features.bags[0]["terms"]
    assert copy.score(texts, labels) == 1


def test_a_large_pool_is_sampled_whatever_its_order(monkeypatch, caplog):
    monkeypatch.setattr(pool, "MAX_ROWS", 20)
    traffic = Traffic()
    rows = relabelled([*traffic.messages(card=100), *traffic.stock(400)], "")
    one, other = (
        pool.sample_pool(examples(order), "x", lambda _: None) for order in (rows, rows[::-1])
    )
    texts = [[e.text for e in each.examples if "order" not in e.text] for each in (one, other)]
    assert texts[0] == texts[1] and len(texts[0]) >= 19 and len(one.examples) == 20
    assert one.is_sample and "x has 500 rows, and a random 20" in caplog.text
    monkeypatch.setattr(pool, "MAX_CHARACTERS", 200)
    few = pool.sample_pool(examples(rows), "x", lambda _: None).examples
    assert 120 < sum(len(example.text) for example in few) <= 200


def test_short_order_numbers_do_not_flood_a_pool():
    stock = [(f"where is my card, order {number}", "") for number in range(900, 1200)]
    rows = pool.sample_pool(examples(stock + Traffic().messages(card=20)), "x", lambda _: None)
    assert (len(rows.examples), sum("order" in e.text for e in rows.examples)) == (25, 5)


def test_a_remark_on_the_labels_is_made_once(files, caplog):
    write_rows(files / "labelled.csv", Traffic(1).messages(card=30, refund=30, fraud=3))
    dj.train_and_evaluate(config_of(files), files / "run")
    assert caplog.text.count("hard to learn") == 1


def test_a_pool_needs_no_column_but_the_texts(files):
    rows = [(n, *row) for n, row in enumerate(Traffic().messages(**each(20)))]
    write_csv(files / "labelled.csv", ["key", "body", "topic"], rows)
    (files / "pool.jsonl").write_text('{"body": "my card"}\n{"body": ""}\n')
    columns = {"data.text_column": "body", "data.label_column": "topic", "data.id_column": "key"}
    config = config_of(files, **columns, **{"data.unlabelled": files / "pool.jsonl"})
    assert [e.text for e in open_inputs(run_settings(config)).pool.examples] == ["my card"]


def test_propagation_against_a_plain_loop():
    rng = np.random.default_rng(0)
    vectors, guesses = rng.normal(size=(40, 4)), rng.dirichlet(np.ones(3), 30)
    known = np.eye(3)[rng.integers(3, size=10)]
    mixed = guesses
    for _ in range(3):
        everyone, mixed = [*mixed, *known], []
        for row in range(30):
            near = sorted({*range(40)} - {row}, key=lambda n: -vectors[row] @ vectors[n])[:10]
            mixed.append((guesses[row] + np.mean([everyone[n] for n in near], 0)) / 2)
    got = labelling.propagated(guesses, vectors[:30], known, vectors[30:])
    np.testing.assert_allclose(got, mixed)


def test_weights_undo_a_skewed_pool():
    train, dev, taught = (
        examples(("text", label) for label in labels) for labels in ("aabb", "b", "a" * 10 + "bb")
    )
    parts = labelling.weighted(TASKS["classify"](classes=("a", "b")), train, dev, taught)
    # Each class is due six taught rows. There are three for each labelled one.
    assert [[e.weight for e in part] for part in parts] == [[3, 3, 5, 5], [5], [0.6] * 10 + [1, 1]]


def test_a_transformer_teaches_and_is_named_in_the_notice(files):
    from tiny_transformers import save_tiny

    tiny = save_tiny(files / "tiny", window=64, num_hidden_layers=1)
    with mock.patch.dict(RECIPES["transformer"], {"train.epochs": 1}):
        dj.train_and_evaluate(config_of(files, teacher=f"hf:{tiny}"), files / "run")
    teacher = dj.load(files / "run/stages/teacher")
    texts = [(text,) for text, _ in Traffic().messages(**each(4))]
    read = teacher.preprocessor.read(teacher.parser.parse_groups(texts))
    vectors, logits = labelling.vectors_and_logits(teacher, read)
    np.testing.assert_allclose(logits, teacher.logits(read), atol=1e-4)
    np.testing.assert_allclose(vectors[:, 0], teacher.embed(t for [t] in texts), atol=1e-4)
    assert source_of(teacher).startswith("The teacher held the transformer from the folder tiny")
