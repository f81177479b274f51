"""A continued model learns rows that cover few of its classes, and keeps the rest."""

import json
from pathlib import Path

import numpy as np
import pytest
from traffic import PRICES, Traffic, relabelled, write_rows

import depcnn_jax as dj
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.experiments.fitting.warm_start.coverage import thin_classes
from depcnn_jax.experiments.fitting.warm_start.stand_ins import stand_ins
from depcnn_jax.inputs.example import Example
from depcnn_jax.support.terms import hashed

OLD = ("card", "refund", "delivery", "login")
LEAN = {"review.baseline": False, "review.errors": 0}
NETWORK = {"train.epochs": 12, "train.learning_rate": 0.05, "train.l2": 0.0}


def trained(folder, config, rows, keys=None):
    keys = LEAN | {"data.train": write_rows(folder.with_suffix(".csv"), rows)} | (keys or {})
    dj.train_and_evaluate(changed_config(config, keys), folder)
    return folder


def results(folder, rows, field="prediction"):
    texts = [row[0] if len(row) == 2 else row[:2] for row in rows]
    return [result[field] for result in dj.load(folder).predict(texts)]


def accuracy(folder, rows):
    return np.mean([p == row[-1] for p, row in zip(results(folder, rows), rows, strict=True)])


@pytest.fixture(scope="module")
def traffic():
    return Traffic()


@pytest.fixture(scope="module")
def old_rows(traffic):
    return traffic.messages(**dict.fromkeys(OLD, 50))


@pytest.fixture(scope="module")
def sources(traffic, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("sources"), traffic.messages(**dict.fromkeys(OLD, 45))
    return {
        "blend": trained(folder / "blend", "classify", rows),
        "network": trained(folder / "network", "classify:average", rows, NETWORK),
    }


@pytest.mark.parametrize("kind", ["blend", "network"])
def test_classes_that_are_close_to_old_ones_take_few_of_their_texts(
    sources, kind, traffic, old_rows, tmp_path
):
    rows = traffic.messages(lost_card=30, refund_amount=30, card=1)
    model = trained(tmp_path / "run", "classify", rows, {"init_from": sources[kind]})
    assert accuracy(model, old_rows) >= accuracy(sources[kind], old_rows) - 0.03 > 0.9
    assert accuracy(model, traffic.messages(lost_card=50, refund_amount=50)) > 0.9
    before, after = (np.array(results(m, old_rows, "familiarity")) for m in (sources[kind], model))
    assert np.mean(after < 0.05) <= np.mean(before < 0.05) + 0.03
    assert dj.load(model).embed(["card"]).shape == dj.load(sources[kind]).embed(["card"]).shape


def test_corrections_take_effect_and_last_month_after_month(sources, traffic, old_rows, tmp_path):
    fixed = [("the courier took my card away", "delivery"), ("my card was declined", "login")]
    assert accuracy(sources["blend"], fixed) == 0
    months = [fixed, traffic.messages(fraud=18), traffic.messages(refund=60), traffic.stock(25)]
    model, components = sources["blend"], []
    for month, rows in enumerate(months):
        model = trained(tmp_path / f"month{month}", "classify", rows, {"init_from": model})
        assert results(model, fixed) == ["delivery", "login"]
        assert accuracy(model, old_rows) >= 0.98
        components.append(len(dj.load(model).components))
    assert accuracy(model, traffic.messages(fraud=40) + traffic.stock(10)) > 0.9
    assert components[1] == components[-1]


def test_a_correction_with_a_long_number_takes_effect(sources, old_rows, cli):
    fixed = [("my card was declined in 2026", "login")]
    assert accuracy(sources["blend"], fixed) == 0
    rows = write_rows(Path("more.csv"), fixed)
    flags = [f"--config.data.train={rows}", f"--config.init_from={sources['blend']}"]
    status, _, log = cli("--config=classify", *flags, "--workdir=run")
    assert status == 0 and "0 of 1 new rows are still wrong" in log
    assert accuracy("run", fixed) == 1 and accuracy("run", old_rows) >= 0.98
    stored = Path("run/model/linear-corrections_texts/features.json").read_text()
    assert json.dumps(hashed("my card was declined in ####")) in stored


def test_the_summary_names_the_classes_that_the_test_lacks(sources, traffic, cli):
    rows = write_rows(Path("more.csv"), traffic.messages(card=20, refund=20))
    flags = [f"--config.data.train={rows}", f"--config.init_from={sources['blend']}"]
    status, printed, log = cli("--config=classify", *flags, "--noconfig.review.baseline")
    assert status == 0 and "few or none of delivery, login" in log
    assert (
        "no row of 2 of the 4 classes, so its score says nothing of 'delivery', 'login'" in printed
    )


def test_sets_continue_on_rows_of_one_label(traffic, tmp_path):
    source = trained(tmp_path / "a", "multilabel", traffic.several_topics(120, OLD, 2))
    model = trained(tmp_path / "b", "multilabel", traffic.messages(fraud=25), {"init_from": source})
    old = [(text, labels.split(";")) for text, labels in traffic.several_topics(100, OLD, 2)]
    assert accuracy(model, old) >= accuracy(source, old) - 0.02 > 0.85
    assert accuracy(model, relabelled(traffic.messages(fraud=50), ["fraud"])) > 0.85


def test_one_price_changes_and_the_others_stay(traffic, tmp_path):
    source = trained(tmp_path / "a", "regress", traffic.prices(150))
    rows = relabelled([row for row in traffic.prices(110) if "chair" in row[0]], 400)
    model = trained(tmp_path / "b", "regress", rows, {"init_from": source})
    test = traffic.prices(10 * len(PRICES))
    ratios = np.divide(results(model, test), results(source, test))
    is_chair = np.array(["chair" in text for text, _ in test])
    assert np.median(ratios[is_chair]) > 1.7  # Of four, since as many earlier rows say otherwise.
    changes = abs(np.log(ratios[~is_chair]))
    assert np.median(changes) < np.log(1.2) and changes.max() < np.log(1.5)


def test_pairs_continue_on_matches_alone(traffic, tmp_path):
    source = trained(tmp_path / "a", "duplicates", traffic.pairs(180, OLD), {"learner": "blend"})
    rows = traffic.pairs(40, OLD, share_alike=1)
    model = trained(tmp_path / "b", "duplicates", rows, {"init_from": source})
    others = relabelled(traffic.pairs(200, OLD, share_alike=0), "0")
    assert accuracy(model, others) >= accuracy(source, others) - 0.02 > 0.8
    assert accuracy(model, relabelled(rows, "1")) > 0.9


def test_stand_ins_have_the_words_of_each_class(sources):
    model = dj.load(sources["blend"])
    texts = [tree.words for [tree] in stand_ins(model, [])]
    found = [result["prediction"] for result in model.predict(texts)]
    assert all(0.15 < found.count(name) / len(found) < 0.35 for name in OLD)
    with_card = [name for name, words in zip(found, texts, strict=True) if "card" in words]
    assert with_card.count("card") > 0.9 * len(with_card)


@pytest.mark.parametrize(
    ("counts", "thin"),
    [
        ((12, 12, 12, 12), []),
        ((28, 28, 2, 0), ["delivery", "login"]),
        ((300, 12, 60, 60), ["refund"]),
    ],
)
def test_a_network_is_tuned_only_on_enough_rows_of_each_class(sources, counts, thin):
    model, rows = (
        dj.load(sources["network"]),
        Traffic(1).messages(**dict(zip(OLD, counts, strict=True))),
    )
    examples = [Example((text,), label) for text, label in rows]
    assert thin_classes(model, model.fitted_task, examples) == thin
