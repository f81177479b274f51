"""`multilabel`, `regress`, `pair_classify` and `pair_regress`, through every command."""

import csv
import pickle
import shutil
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import (
    DESIGNS,
    awkward_trees,
    fit_preprocessor,
    json_lines,
    made_up,
    network_for,
    write_csv,
)
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import depcnn_jax as dj
from depcnn_jax.inference.building import init_params
from depcnn_jax.inference.explaining.attribution import _SCALES
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.tasks import TASKS

NAMES = ["multilabel", "regress", "pair_classify", "pair_regress"]
TINY = {"model.filters": 8, "model.hidden": 16, "model.layers": 1, "model.windows": (1,)}
TINY |= {"train.epochs": 3, "train.learning_rate": 0.02, "train.average": 0.0, "review.errors": 2}


def config_for(name, folder, **changes):
    config = dj.load_config(name)
    header = [*TASKS[config.task].roles, "label"]
    config.data.train = write_csv(folder / "train.csv", header, made_up(config.task))
    config.update_from_flattened_dict(TINY | changes)
    return config


@pytest.fixture(scope="module", params=NAMES)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "depcnn_jax.experiments.fitting.weighting._CLEAR_WIN", np.inf
        )  # Keeps every component.
        config = config_for(request.param, folder, **{"data.assignment": "dealt"})
        dj.train_and_evaluate(config, folder / "run")
    return folder / "run"


def test_it_learns_and_the_saved_model_gives_the_runs_results(cli, run):
    model, metrics = dj.load(run), read_json(run / "metrics.json")
    task, rows = model.fitted_task, read_json_lines(run / "predictions.jsonl")
    comparison = metrics["yardstick"]
    assert comparison["model"]["value"] == pytest.approx(metrics["test"][task.goals[0]])
    assert comparison["model"]["value"] > 0.85 and comparison["baseline"]["value"] > 0.6

    cells = [[row[key] for key in (*task.roles, "label")] for row in rows]
    write_csv("test.csv", [*task.roles, "label"], cells)
    using = [f"--model={run}", "--input=test.csv"]
    [scores] = json_lines(cli("evaluate", *using)[1])
    counts = {"examples": len(rows), "learnt_rows_left_out": 0}
    assert scores == pytest.approx(metrics["test"] | counts, abs=1e-4)
    for found, row in zip(json_lines(cli("predict", *using, "--tree_stats")[1]), rows, strict=True):
        for key, value in row.items():
            assert found[key] == pytest.approx(value, abs=1e-3)
    assert cli("explain", *using, "--output=why.html")[0] == 0
    page = Path("why.html").read_text()
    assert page.count("<article>") == len(rows) and task.explained_as in page

    write_csv("empty.csv", task.roles, [[" ", *["cat"] * (len(task.roles) - 1)]])
    [empty] = json_lines(cli("predict", f"--model={run}", "--input=empty.csv")[1])
    assert empty["prediction"] is empty["familiarity"] is None


def test_the_words_contributions_add_up_through_every_component(run):
    model = dj.load(run)
    task, [*texts, _] = model.fitted_task, made_up(model.task)[0]
    assert model.networks.members and model.linear
    [explanation] = model.explain([texts if len(texts) > 1 else texts[0]])
    total = sum(sum(text.contributions) for text in explanation.texts) + (explanation.overlap or 0)

    read = model.preprocessor.read(model.parser.parse_groups([texts]))
    packed = read.dataset.pack(np.array([0]))
    variables, network = {"params": model.networks.members[0]}, model.networks.network
    words = network.apply(
        variables, packed.distinct_vectors(read.dataset.vectors), packed, method="embed"
    )
    bias = sum(linear.weight * linear.coefficients.bias for linear in model.linear)[None]
    added, final = model.replace(components=model.linear).logits(read) - bias, model.logits(read)

    @jax.jit
    @jax.grad
    def slope(scale):
        def faded(net):
            return net.head(net.encode([scale * words[0]], packed), scale * packed.features)

        logits = model.networks.weight * network.apply(variables, method=faded)
        return task.explained(logits + bias + scale * added, final).sum()

    assert total == pytest.approx(np.mean([slope(scale) for scale in _SCALES]), abs=1e-3)


def test_a_longer_run_goes_on_from_the_checkpoint(run, tmp_path):
    name = dj.load(run).task
    shutil.copytree(run, tmp_path / "resumed")
    config = config_for(name, run.parent, **{"train.epochs": 4, "data.assignment": "dealt"})
    resumed, whole = (dj.train_and_evaluate(config, tmp_path / n) for n in ("resumed", "whole"))
    assert resumed["test"] == pytest.approx(whole["test"])
    first, again = (
        read_json_lines(folder / "history.jsonl") for folder in (run, tmp_path / "resumed")
    )
    assert again[:3] == first and len(again) == 4


@pytest.mark.parametrize("name", NAMES)
def test_the_linear_models_can_be_compared_over_folds(name, tmp_path):
    config = config_for(f"{name}:svm", tmp_path)
    changes = {"data.train": config.data.train, "data.folds": 3}
    found = dj.compare(name, {"recipe": ["svm", "svm_chars"]}, tmp_path / "all", changes=changes)
    first, second = found["cells"]
    assert first["test"][found["score"]]["mean"] > 0.6 and not second["failures"]
    assert second["difference"]["mean"] == pytest.approx(
        second["test"][found["score"]]["mean"] - first["test"][found["score"]]["mean"]
    )
    assert "bootstrap" in second["difference"]


@pytest.mark.parametrize("encoder", DESIGNS)
def test_every_encoder_gives_every_task_its_loss(encoder):
    trees = awkward_trees(ENCODERS[encoder].trees)[:2]
    for name, fields, target in [
        ("multilabel", {"classes": [*"abc"]}, np.ones((1, 3), bool)),
        ("pair_regress", {}, np.ones(1, "f4")),
    ]:
        task, example = TASKS[name](**fields), trees[: len(TASKS[name].roles)]
        preprocessor = fit_preprocessor([example], name, encoder=encoder)
        network, dataset = network_for(preprocessor, task), preprocessor.encode([example])
        packed = dataset.pack(np.array([0]))

        params = jax.eval_shape(partial(init_params, network, preprocessor), jax.random.key(0))
        vectors = packed.distinct_vectors(dataset.vectors)
        logits = jax.eval_shape(network.apply, {"params": params}, vectors, packed)
        assert jax.eval_shape(task.loss, logits, target).shape == (1,)


def test_order_matters_in_classes_of_pairs_and_not_in_their_similarity(run):
    model = dj.load(run)
    if model.fitted_task.is_for_pairs():
        pair = ("cat tree dog road bird lamp", "door stone cat river")
        ahead, back = model.predict([pair, pair[::-1]])
        if model.task == "pair_classify":
            assert (ahead["prediction"], back["prediction"]) == ("more", "less")
        else:
            assert ahead == pytest.approx(back, abs=1e-4)
    else:
        with pytest.raises(dj.UserError, match="expected a string"):
            model.predict([(1, 2)])


def test_a_table_of_sets_reads_back_and_top_keeps_the_likeliest(cli, tmp_path):
    dj.train_and_evaluate(config_for("multilabel:svm", tmp_path), "run")
    Path("new.txt").write_text("dog tree cat\ntree road\n\n")
    using = ["predict", "--model=run", "--input=new.txt"]
    full, kept = (json_lines(cli(*using, *more)[1]) for more in ([], ["--top=2"]))
    assert [row["prediction"] for row in kept] == [["cat", "dog"], [], None]
    ranked = sorted(full[0]["probabilities"].items(), key=lambda item: -item[1])
    assert [*kept[0]["probabilities"].items()] == ranked[:2]
    rows = list(csv.DictReader(cli(*using, "--top=1", "--output_format=csv")[1].splitlines()))
    assert [*rows[0]] == ["text", "prediction", "top1", "top1_probability", "familiarity", "reason"]
    assert [row["prediction"] for row in rows] == ["cat;dog", "", ""]
    assert (rows[0]["top1"], float(rows[0]["top1_probability"])) == ranked[0]
    assert "at least 1" in cli(*using, "--top=0")[2]


def test_scikit_learn_takes_sets_as_a_matrix_or_as_names():
    texts, cells = zip(*made_up("multilabel"), strict=True)
    sets, names = [set(cell.split(";")) - {""} for cell in cells], ["bird", "cat", "dog"]
    matrix = np.array([[name in own for name in [*names, "never"]] for own in sets], int)
    model = dj.TextClassifier("svm")
    for y in (matrix, sparse.csr_array(matrix), matrix.tolist()):
        assert (model.fit(texts, y).predict(texts) == matrix).all()
    assert model.classes_.tolist() == [0, 1, 2, 3] and model.score(texts, matrix) == 1
    assert not model.predict_proba([""]).any()

    by_name = pickle.loads(pickle.dumps(clone(model).fit(texts, sets)))
    assert by_name.classes_.tolist() == names and by_name.score(texts, sets) == 1
    assert_allclose(by_name.predict_proba(texts), model.predict_proba(texts)[:, :3], atol=1e-4)
    with pytest.raises(dj.UserError, match="other values than 0 and 1"):
        model.fit(texts, 2 * matrix)


def test_the_regressor():
    texts, numbers = zip(*made_up("regress"), strict=True)
    model = pickle.loads(pickle.dumps(clone(dj.TextRegressor("svm")).fit(texts, numbers)))
    assert model.score(texts, numbers) > 0.99
    assert model.predict(["cat tree", ""]) == pytest.approx([10.5, np.mean(numbers)], abs=0.2)
    with pytest.raises(dj.UserError, match="text 2: the label is 'inf'"):
        model.fit(texts, [0, np.inf, *numbers[2:]])
    with pytest.raises(dj.UserError, match="gives no probabilities"):
        model.model_.predict(["cat"], top=1)


def test_scikit_learn_reads_names_with_spaces_and_scores_any_form_of_sets():
    texts = ["my card is lost", "the fee is high", "a fee for my card", "hello there"] * 5
    model = dj.TextClassifier().fit(texts, [["card"], [" fee"], ["card", " fee"], []] * 5)
    assert model.predict(texts[:3]).tolist() == [[0, 1], [1, 0], [1, 1]]
    assert model.score(texts, model.predict(texts)) == 1
    assert model.score(texts[:2], [["card"], ["card"]]) == 0.5
