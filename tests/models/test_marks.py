"""Networks read marked spans, and encoders read the per-node features that they name."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest
from helpers import marked_trees, network_for, network_logits, small_config

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.inference.building import init_params
from depcnn_jax.inputs.text.transforms import around_spans, binarized
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.settings import ModelSettings
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.tasks.spans import ClassifySpans
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.training.trainer import Trainer
from depcnn_jax.trees.tree import forest

PAIRS = ClassifySpans(classes=("a", "b"), spans=2)


def preprocessor_for(task, trees, /, **changes):
    settings = ModelSettings(**{"filters": 4, "dropout": 0.0, **changes})
    return task.preprocessor(settings, dj.Vocabulary.fit(trees, dim=5))


def started(task, trees, **changes):
    preprocessor = preprocessor_for(task, trees, **changes)
    network = network_for(preprocessor, task)
    params = init_params(network, preprocessor, jax.random.key(0))
    return network, params, preprocessor.read(list(zip(trees))).dataset


def marked(words, parents, *spans):
    places = range(len(parents))
    marks = {f"span{n}": [place in span for place in places] for n, span in enumerate(spans, 1)}
    return dj.Tree(words.split(), parents, text=words, features=marks)


def test_the_controls_come_before_the_distances():
    tree = marked("the fire caused much smoke there", [1, 2, -1, 4, 2, 2], [0, 1], [4])
    parsed, chain = (
        preprocessor_for(PAIRS, [tree], trees=trees).encode([[tree]]).corpora[0].features
        for trees in ("parsed", "chain")
    )
    assert parsed["span2_distance"].tolist() == [3, 2, 1, 1, 0, 2]
    assert parsed["path_distance"].tolist() == [0, 0, 0, 1, 0, 1]
    assert chain["span2_distance"].tolist() == [4, 3, 2, 1, 0, 1]
    assert chain["path_distance"].tolist() == [0, 0, 0, 0, 0, 1]
    assert parsed["span1_offset"].tolist() == chain["span1_offset"].tolist() == [0, 0, 1, 2, 3, 4]


class Whole(dj.Encoder):
    """Has no node vectors, and sums what it is given."""

    def __call__(self, rows, batch, train=False):
        return jax.ops.segment_sum(rows[batch.index], batch.segments, batch.texts)


def test_the_formula_by_hand(monkeypatch):
    monkeypatch.setitem(ENCODERS, "whole", Whole)
    tree, task = marked("a b c a", [1, -1, 1, 2], [0, 1]), PAIRS.replace(spans=1)
    network, params, dataset = started(task, [tree], encoder="whole", vector_norm=2.0)
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda array: rng.normal(size=array.shape).astype("f"), params)
    words = dataset.vectors[0][dataset.corpora[0].vector_rows]
    words *= 2 / np.linalg.norm(words, axis=1, keepdims=True)
    places = {"path_distance": [0, 0, 1, 2], "span1_distance": [0, 0, 1, 2]}
    places["span1_offset"] = [10, 10, 11, 12]
    marks, output = params["marks"], params["head"]["output"]
    weights = 1 / (1 + np.exp(-sum(marks[f"{name}_logits"][at] for name, at in places.items())))
    rows = np.hstack([words, sum(marks[name][at] for name, at in places.items())])
    wanted = np.hstack([weights @ rows, words[:2].mean(0)]) @ output["kernel"] + output["bias"]
    np.testing.assert_allclose(network_logits(network, params, dataset), [wanted], rtol=1e-4)


@pytest.mark.parametrize("encoder", ["depcnn", "hybrid"])
def test_a_result_depends_on_the_spans_order_and_on_no_other_text(encoder):
    trees = marked_trees()
    last = trees[-1].features
    trees.append(trees[-1].with_features({"span1": last["span2"], "span2": last["span1"]}))
    network, params, dataset = started(PAIRS, trees, encoder=encoder)
    apply = jax.jit(network.apply)

    def logits(picks):
        packed = dataset.pack(np.array(picks))
        return apply({"params": params}, packed.distinct_vectors(dataset.vectors), packed)

    together = logits(range(8))
    np.testing.assert_allclose([logits([n] + [-1] * 7)[0] for n in range(8)], together, atol=1e-5)
    assert abs(together[-1] - together[-2]).max() > 1e-3


def test_every_encoder_of_dependency_trees_takes_the_marks():
    trees = marked_trees()
    for name, encoder in ENCODERS.items():
        if encoder.trees == "dependency":
            preprocessor = preprocessor_for(PAIRS, trees, encoder=name, filters=8)
            dataset = preprocessor.encode(list(zip(trees)))
            packed = dataset.pack(np.arange(7))
            inputs = jax.random.key(0), packed.distinct_vectors(dataset.vectors), packed
            logits, _ = jax.eval_shape(network_for(preprocessor, PAIRS).init_with_output, *inputs)
            assert logits.shape == (7, 2)


def test_groups_by_relation_change_no_step(cpu_layout):
    network, params, dataset = started(PAIRS, marked_trees(), encoder="dtbcnn", relations=2)
    data = TrainingSet(dataset, np.arange(7) % 2, PAIRS)
    trainer = Trainer(network, params, data, TrainSettings(l2=0.0), seed=0)
    [((packed, *_), _)] = trainer.stacks(0)
    assert packed.batches[0].groups
    plain = -jax.nn.log_softmax(network_logits(network, params, dataset))[
        np.arange(7), data.targets
    ]
    assert trainer.run_epoch(0) == pytest.approx(float(plain.mean()), rel=1e-5)


def test_constituency_encoders_are_refused():
    config = dj.load_config("classify_spans:ctbcnn")
    config.data.train = "spans.csv"
    with pytest.raises(dj.UserError, match="ctbcnn reads constituency trees"):
        run_settings(config)


def test_a_long_text_is_cut_around_its_spans():
    words = " ".join(f"w{number}" for number in range(100))
    tree = marked(words, range(-1, 99), [90, 91], [10])
    texts = preprocessor_for(PAIRS, [tree], max_length=7).read([[tree]])
    [[cut]] = texts.trees
    assert cut.text == " ".join(cut.words) == "w9 w10 w11 w89 w90 w91 w92"
    assert cut.parents == (-1, 0, 1, -1, 3, 4, 5)
    assert cut.features == {"span1": (0, 0, 0, 0, 1, 1, 0), "span2": (0, 1, 0, 0, 0, 0, 0)}
    assert texts.dataset.cut == 1
    assert around_spans(tree, 3).words == ("w10", "w90", "w91")
    with pytest.raises(dj.UserError, match=r"have 3 words, and model\.max_length is 2"):
        around_spans(tree, 2)


class Weighted(dj.Encoder):
    node_features = ("weight",)

    @nn.compact
    def node_vectors(self, rows, batch, train=False):
        assert list(batch.features) == ["weight"]
        return nn.Dense(3)(rows)[batch.index] * batch.features["weight"][:, None]


def test_an_encoder_gets_the_features_that_it_names_and_no_others(monkeypatch):
    monkeypatch.setitem(ENCODERS, "weighted", Weighted)
    dj.check_encoder(Weighted())
    plain = dj.Tree(["a", "b"], [-1, 0])
    trees = [plain.with_features({"weight": [n, n], "other": [5, n]}) for n in (1, 2)] + [plain]
    task = Classify(classes=("a", "b"))
    once, twice, none = network_logits(*started(task, trees, encoder="weighted"))
    np.testing.assert_allclose(twice, 2 * once, rtol=1e-5)
    assert once.all() and not none.any()
    unnamed = preprocessor_for(task, trees, encoder="hybrid").encode(list(zip(trees)))
    assert not unnamed.corpora[0].features


def test_vmapped_runs_learn_from_a_feature_of_conllus_last_column(registries, tmp_path):
    dj.register_encoder("weighted")(Weighted)

    def config_for(name):
        sentences = (
            f"# label = c{n % 2}\n1\tword\t_\t_\t_\t_\t0\troot\t_\t{name}={n % 2 * 2 - 1}\n"
            f"2\tw{n}\t_\t_\t_\t_\t1\tdep\t_\t_\n\n"
            for n in range(60)
        )
        (path := tmp_path / f"{name}.conllu").write_text("".join(sentences))
        changes = {"data.train": str(path), "model.encoder": "weighted", "model.dropout": 0.0}
        changes |= {"train.epochs": 8, "train.learning_rate": 0.1, "train.goal": "likelihood"}
        return small_config(changes | {"ensemble": 2, "job.together": 2})

    with pytest.raises(dj.UserError, match="reads the feature weight, which no training text has"):
        dj.train_and_evaluate(config_for("Weight"), tmp_path / "misspelt")
    assert dj.train_and_evaluate(config_for("weight"), tmp_path / "run")["test"]["accuracy"] == 1
    trees = [dj.Tree(["word", "new"], [-1, 0], features={"weight": [n, 0]}) for n in (-1, 1)]
    results = dj.load(tmp_path / "run").predict(trees)
    assert [result["prediction"] for result in results] == ["c0", "c1"]


def test_rebuilt_trees_keep_their_features():
    tree = dj.Tree(["a", "b"], [-1, 0], features={"weight": [3, 4]})
    joined = forest([dataclasses.replace(tree, features={}), tree])
    assert joined.features == {"weight": (0, 0, 3, 4)}
    assert binarized(joined).features == {"weight": (0, 0, 0, 3, 0, 4)}


@pytest.mark.parametrize("values", [[1], [1, "high"], [1, None], [1, float("nan")], 1])
def test_a_feature_needs_a_number_for_each_word(values):
    with pytest.raises(dj.UserError, match="of weight"):
        dj.Tree(["a", "b"], [-1, 0], features={"weight": values})
