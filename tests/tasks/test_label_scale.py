"""Numbers that span orders of magnitude are learnt and scored on a log scale."""

import pickle

import numpy as np
import pytest
from traffic import Traffic, write_rows

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.jobs.defaults import Defaults
from depcnn_jax.experiments.reporting.summary import summary
from depcnn_jax.support.storage import read_json_lines
from depcnn_jax.tasks.regress import Regress

RNG = np.random.default_rng(0)
AMOUNTS = np.exp(RNG.uniform(0, 12, 200))


def collected(labels, scale="auto"):
    examples = [
        dj.Example(("a",), float(label), "a.csv", f"row {n}") for n, label in enumerate(labels)
    ]
    return Regress(label_scale=scale).collect_classes(examples).fit(examples)


def config_for(path, rows, name="regress:svm", **keys):
    config = dj.load_config(name)
    config.update_from_flattened_dict({"data.train": str(write_rows(path, rows)), **keys})
    return config


def within_twofold(predictions, rows):
    return np.mean(abs(np.log2(np.divide(predictions, [label for *_, label in rows]))) <= 1)


LOG = {
    "prices": AMOUNTS,
    "some are free": [*AMOUNTS, *[0] * 20],
    "a few refunds": [*AMOUNTS, -20, -300],
    "counts": RNG.lognormal(1, 2.5, 500).astype(int),
    "a rare dear class": [*RNG.uniform(2, 30, 196), *[400_000] * 4],
    "a rare cheap class": [*RNG.uniform(2e5, 6e5, 196), *[2] * 4],
    "concentrations": AMOUNTS * 1e-9,
}
LINEAR = {
    "stars": RNG.integers(1, 6, 200),
    "relatedness": RNG.uniform(1, 5, 200),
    "percentages": RNG.uniform(0, 100, 2000),
    "probabilities": RNG.beta(0.2, 0.5, 200),
    "years": RNG.integers(1900, 2020, 200),
    "gains and losses": AMOUNTS * RNG.choice([-1, 1], 200),
    "stars with a slip": [*RNG.integers(1, 6, 50), 99_999],
    "switches": [0, 0, 0, 5],
}


@pytest.mark.parametrize("name", LOG | LINEAR)
def test_amounts_get_a_log_scale_and_every_label_comes_back_from_its_target(name):
    labels = (LOG | LINEAR)[name]
    assert bool(collected(labels).log_unit) == (name in LOG)
    assert not collected(labels, "linear").log_unit
    task = collected(labels, "log")
    targets = task.targets([dj.Example(("a",), label) for label in labels])
    found = task.predictions(targets[:, None])
    np.testing.assert_allclose(found, labels, rtol=2e-5, atol=task.log_unit * 1e-5)
    assert task.predictions(np.array([[1e9]])) == pytest.approx(max(labels), rel=1e-5)


def test_an_outlier_is_judged_on_the_scale_that_is_learnt(caplog):
    collected([*np.exp(RNG.uniform(0, 8, 50)), 400_000])
    assert not caplog.text
    collected([*np.exp(RNG.uniform(0, 8, 50)), 1e29])
    assert "row 50: the label 1e+29 is so far" in caplog.text


def test_a_model_that_is_right_only_about_dear_things_scores_badly():
    task, examples = collected(AMOUNTS), [dj.Example(("a",), label) for label in AMOUNTS]
    predictions = np.maximum(AMOUNTS, RNG.uniform(1000, 3000, 200))
    assert np.corrcoef(predictions, AMOUNTS)[0, 1] > 0.99
    logits = task.targets([dj.Example(("a",), number) for number in predictions])[:, None]
    scores = task.scores(examples, logits)
    of_logs = np.corrcoef(np.log(predictions), np.log(AMOUNTS))[0, 1]
    assert scores["pearson"] == pytest.approx(of_logs, abs=1e-3) and scores["r2"] < 0.3
    assert np.mean(task.outcomes(examples, logits)) == pytest.approx(scores["pearson"])
    assert scores["within_twofold"] == np.mean(predictions <= 2 * AMOUNTS)
    assert scores["mae"] == pytest.approx(np.mean(predictions - AMOUNTS), rel=1e-3)
    assert AMOUNTS[task.errors(examples, logits)[0]] < 3


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    """A blend of 120 rows, two of them free, and some new rows."""
    folder, traffic = tmp_path_factory.mktemp("prices"), Traffic()
    rows = [*traffic.prices(118), ("a free pencil", 0), ("a pencil to give away", 0)]
    config = config_for(folder / "train.csv", rows, "regress")
    metrics = dj.train_and_evaluate(config, folder / "run")
    return folder / "run", config, metrics, traffic.prices(120)


def test_prices_are_within_a_factor_of_two_and_the_run_says_so(prices):
    run, config, metrics, new = prices
    results = dj.load(run).predict([text for text, _ in new])
    assert within_twofold([result["prediction"] for result in results], new) > 0.95
    tested = read_json_lines(run / "predictions.jsonl")
    logs = np.log([[max(row["label"], 0.4), row["prediction"]] for row in tested])
    assert metrics["test"]["pearson"] == pytest.approx(np.corrcoef(logs.T)[0, 1], abs=2e-3)
    assert metrics["yardstick"]["model"]["value"] == pytest.approx(metrics["test"]["pearson"])
    assert "on a log scale" in "".join(summary(metrics, run_settings(config), run))
    assert "log10 of the prediction" in (run / "report.html").read_text()


def test_contributions_add_up_to_the_logarithm_of_a_ratio(prices):
    model, texts = dj.load(prices[0]), ["selling a red laptop", "selling a red chair"]
    dear, cheap = (result["prediction"] for result in model.predict(texts))
    first, second = (sum(each.texts[0].contributions) for each in model.explain(texts))
    assert first - second == pytest.approx(np.log(dear / cheap), abs=0.01) and dear > 5 * cheap
    assert "logarithm" in model.fitted_task.explained_as


def test_a_continued_model_keeps_its_scale(prices, tmp_path, caplog):
    run, _, _, new = prices
    books = [row for row in new if "book" in row[0]]  # Alone, they would stay linear.
    config = config_for(tmp_path / "books.csv", books, "regress", init_from=str(run))
    dj.train_and_evaluate(config, tmp_path / "run")
    model = dj.load(tmp_path / "run")
    assert model.fitted_task.log_unit == dj.load(run).fitted_task.log_unit
    results = model.predict([text for text, _ in new])
    assert within_twofold([result["prediction"] for result in results], new) > 0.8

    config.data.label_scale = "linear"
    with pytest.raises(dj.UserError, match=r"has a log scale, and data\.label_scale is linear"):
        dj.train_and_evaluate(config, tmp_path / "other")
    earlier = collected(AMOUNTS, "linear")
    continued = collected(AMOUNTS).warm_start(earlier)
    assert continued.predictions(np.ones((1, 1))) == earlier.predictions(np.ones((1, 1)))
    assert "keeps its linear scale" in caplog.text


def test_audit_finds_a_pencil_at_the_price_of_a_chair(tmp_path):
    rows = [*Traffic().prices(120), ("selling a pink pencil in Ely", 90)]
    found = dj.audit(config_for(tmp_path / "train.csv", rows))
    assert found["rows"][0]["text"] == rows[-1][0] and found["suspects"] == 1


def test_the_regressor_gives_an_empty_text_a_usual_price():
    traffic = Traffic()
    rows, new = traffic.prices(120), traffic.prices(60)
    regressor = pickle.loads(pickle.dumps(dj.TextRegressor("svm").fit(*zip(*rows, strict=True))))
    assert within_twofold(regressor.predict([text for text, _ in new]), new) > 0.95
    assert 200 < regressor.predict([""])[0] < 1500


@pytest.mark.parametrize("name", ["regress", "pair_regress:svm", "sick_relatedness"])
def test_a_stored_run_stays_linear(name):
    config = dj.load_config(name)
    assert config.data.label_scale == "auto"
    assert Defaults.today(config).earlier(3).applied_to(config).data.label_scale == "linear"
