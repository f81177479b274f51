import dataclasses
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from helpers import (
    assert_repeats,
    awkward_trees,
    dependency_tree,
    fit_preprocessor,
    network_for,
    network_logits,
    probabilities,
    questions,
    small_config,
    write_question_trees,
)
from numpy.testing import assert_allclose, assert_array_equal
from tiny_network import LABELS, SGD, TASK, setup, train

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.start import Start
from depcnn_jax.inference.building import init_params
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.training.lazy_rows import resized, word_table
from depcnn_jax.training.loop import TrainingLoop
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.progress import Checkpointer
from depcnn_jax.training.trainer import Trainer
from depcnn_jax.trees.dataset import shuffled_batches


def assert_trees_close(got, wanted):
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=2e-6), got, wanted)


@pytest.mark.parametrize("mode", ["static", "non_static", "multi"])
def test_two_steps_equal_gradient_descent_on_the_papers_loss(mode):
    network, preprocessor, _ = setup(embedding=mode)
    vocabulary = preprocessor.vocabulary
    _, start = vocabulary.lookup(vocabulary.words)
    params, epochs = train(SGD, 2, embedding=mode)  # The batch holds all seven texts.

    def textbook_loss(weights):
        table = {"static": start, "non_static": weights["table"], "multi": start + weights["table"]}
        encoder, output = weights["encoder"], weights["head"]["output"]
        total = 0
        for tree, label in zip(awkward_trees("dependency"), LABELS, strict=True):
            vectors = table[mode][np.array([vocabulary.words.index(word) for word in tree.words])]
            features = reference.depcnn(network.encoder, encoder, vectors, tree.parents, None)
            total -= jax.nn.log_softmax(features @ output["kernel"] + output["bias"])[label]
        penalized = [encoder["depth_kernel"], encoder["depth_bias"], *output.values()]
        return total / len(LABELS) + 0.1 * sum(jnp.sum(array**2) for array in penalized) / 2

    expected = {"encoder": params["encoder"], "head": params["head"], "table": jnp.asarray(start)}
    loss_and_grads = jax.jit(jax.value_and_grad(textbook_loss))
    for loss, weights in epochs:
        expected_loss, grads = loss_and_grads(expected)
        expected = jax.tree.map(lambda value, grad: value - 0.5 * grad, expected, grads)
        assert loss == pytest.approx(float(expected_loss), rel=1e-5)
        table = start + weights.pop("embedding", {"offsets": 0})["offsets"]
        assert_trees_close({**weights, "table": table}, expected)


def test_class_weights_make_the_loss_the_mean_of_the_classes_losses():
    network, _, dataset = setup()
    params, [(loss, _)] = train(dataclasses.replace(SGD, l2=0), 1, TASK.replace(class_weights=True))
    losses = -np.log(
        TASK.probabilities(network_logits(network, params, dataset))[np.arange(7), LABELS]
    )
    by_class = np.mean([losses[label == LABELS].mean() for label in range(3)])
    assert loss == pytest.approx(by_class, rel=1e-6) != losses.mean()


def test_another_goal_picks_the_epoch():
    settings = dataclasses.replace(SGD, epochs=3, goal="f1")
    assert scripted([0.5, 0.1, 0.9], settings)[0].epoch == 2


def test_tbcnns_penalty_covers_all_but_the_word_vectors():
    network, preprocessor, _ = setup(encoder="dtbcnn", embedding="non_static", hidden=2)
    params = jax.tree.map(jnp.ones_like, init_params(network, preprocessor, jax.random.key(0)))
    convolution, hidden, output = 17 * 4 * 3 + 3, 3 * 2 + 2, 2 * 3 + 3
    assert network.penalty(params) == (convolution + hidden + output) / 2


def test_the_running_average_is_the_weighted_mean_of_the_steps():
    _, plain = train(SGD, 3)
    _, averaged = train(dataclasses.replace(SGD, average=0.5), 3)
    mean = jax.tree.map(lambda a, b, c: (a + 2 * b + 4 * c) / 7, *(weights for _, weights in plain))
    assert_trees_close(averaged[-1][1], mean)


def test_lazy_adam_moves_only_the_batchs_words_and_averages_all():
    network, _, dataset = setup(embedding="non_static")
    changes = {"optimizer": "lazy_adam", "learning_rate": 0.01, "batch_size": 1, "average": 0.8}
    params, epochs = train(dataclasses.replace(SGD, **changes), 2, embedding="non_static")

    @jax.jit
    @jax.grad
    def gradient(params, vectors, packed, label):
        [logits] = network.apply({"params": params}, vectors, packed)
        return 0.1 * network.penalty(params) - jax.nn.log_softmax(logits)[label]

    adam, steps = optax.adam(0.01), []
    moments, update = adam.init(params), jax.jit(adam.update)
    for epoch, (_, weights) in enumerate(epochs):
        for picks in shuffled_batches(dataset.lengths, 1, 1, np.random.default_rng([0, epoch]))[0]:
            packed = dataset.pack(picks)
            vectors = packed.distinct_vectors(dataset.vectors)
            updates, new = update(gradient(params, vectors, packed, LABELS[picks[0]]), moments)
            used = np.isin(np.arange(13), packed.batches[0].words)[:, None]
            params, moments = jax.tree.map(
                lambda new, old, used=used: (
                    np.where(used, new, old) if new.shape == (13, 4) else new
                ),
                (optax.apply_updates(params, updates), new),
                (params, moments),
            )
            steps.append(params)
        decay = 0.8 ** np.arange(len(steps))[::-1]
        mean = jax.tree.map(lambda *arrays, w=decay: np.average(arrays, 0, w), *steps)
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=2e-5), weights, mean)


def test_texts_of_any_lengths_need_few_programs(caplog):
    rng = np.random.default_rng(0)
    lengths = [*rng.integers(1, 40, 300), *range(40, 600, 7)]
    examples = [(dependency_tree(rng, range(-1, length - 1)),) for length in lengths]
    preprocessor = fit_preprocessor(examples, max_length=600, windows=(2,))
    network, dataset = network_for(preprocessor, TASK), preprocessor.encode(examples)
    params = init_params(network, preprocessor, jax.random.key(0))
    settings = dataclasses.replace(SGD, batch_size=10, learning_rate=0.01)
    trainer = Trainer(
        network, params, TrainingSet(dataset, rng.integers(3, size=380), TASK), settings, seed=0
    )
    with jax.log_compiles():
        for epoch in range(10):
            trainer.run_epoch(epoch)
        assert 1 <= caplog.text.count("Compiling ") <= 2
        caplog.clear()
        for some in [examples, *zip(examples[::4])]:
            network_logits(network, params, preprocessor.encode(some))
        assert caplog.text.count("Compiling ") == 3


def test_an_epoch_of_several_calls_takes_each_step_once_in_one_program(caplog):
    network, preprocessor, _ = setup()
    dataset = preprocessor.encode(list(zip(awkward_trees("dependency") * 19)))  # 133 texts
    params = init_params(network, preprocessor, jax.random.key(0))
    params["head"]["output"]["bias"] = jnp.full(3, 0.0)  # Weakly typed, as a user's may be.
    settings = dataclasses.replace(SGD, batch_size=1, optimizer="adam", learning_rate=0.01)
    trainer = Trainer(
        network, params, TrainingSet(dataset, np.tile(LABELS, 19), TASK), settings, seed=0
    )
    with jax.log_compiles():
        first, second = trainer.run_epoch(1), trainer.run_epoch(2)
    assert second < first
    assert optax.tree.get(trainer.train_state.opt_state, "count") == 2 * 133
    assert caplog.text.count("Compiling ") == 1


def test_a_few_more_rows_and_words_need_no_other_program(caplog):
    network, preprocessor, _ = setup(embedding="non_static")
    params = init_params(network, preprocessor, jax.random.key(0))
    settings = dataclasses.replace(SGD, batch_size=7, optimizer="lazy_adam")
    for more in (0, 1):
        words = network.embedding.words + more
        dataset = preprocessor.encode(list(zip(awkward_trees("dependency")[-1:] * 7 * (2 + more))))
        data = TrainingSet(dataset, np.tile(LABELS, 2 + more), TASK)
        with jax.log_compiles(bool(more)):
            trainer = Trainer(network.with_words(words), resized(params, words), data, settings, 0)
            trainer.run_epoch(1)
        assert (
            len(word_table(trainer.params()))
            == len(trainer.state()["params"]["embedding"]["offsets"])
            == words
        )
    assert "Compiling " not in caplog.text


@pytest.mark.parametrize("encoder", ["depcnn", "dtbcnn", "recursive"])
def test_bfloat16_rounds_the_passes_and_not_the_weights(encoder):
    kind = "constituency" if encoder == "recursive" else "dependency"
    runs = [
        train(dataclasses.replace(SGD, dtype=dtype), 2, kind=kind, encoder=encoder)[1][-1]
        for dtype in ("bfloat16", "float32")
    ]
    (rough_loss, rough), (loss, exact) = runs
    assert rough_loss == pytest.approx(loss, rel=0.01) and rough_loss != loss
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=0.03, strict=True), rough, exact)


def scripted(scores, settings, kind="dependency", **changes):
    """Fits with made-up dev scores. Returns the result, and each epoch's weights and stage."""
    network, preprocessor, dataset = setup(kind, **changes)
    seen, stage_names = [], []

    def score(_, params, is_signalled):
        seen.append(params)
        return {"accuracy": scores[len(seen) - 1], "f1": 1 - scores[len(seen) - 1]}

    class Watcher(Checkpointer):
        def log_epochs(self, progress):
            stage_names.append(progress.stage)

    part = mock.Mock(texts=mock.Mock(preprocessor=preprocessor))
    data = TrainingSet(dataset, LABELS, TASK)
    loop = TrainingLoop(
        Start().stages(settings, network, part, data, 0, 0), data, score, 0, Watcher()
    )
    loop.run()
    return loop.result(), seen, stage_names


@pytest.mark.parametrize(("patience", "ran", "best"), [(0, 6, 6), (2, 4, 2)])
def test_the_best_epoch_is_kept_and_patience_stops_the_run(patience, ran, best):
    settings = dataclasses.replace(SGD, epochs=6, patience=patience)
    result, seen, _ = scripted([0.1, 0.5, 0.5, 0.4, 0.3, 0.6], settings)
    assert (len(seen), result.epoch) == (ran, best)
    jax.tree.map(assert_array_equal, result.params, seen[best - 1])


def test_ctbcnn_freezes_the_best_pretrained_net_and_its_word_vectors():
    settings = dataclasses.replace(SGD, epochs=2, pretrain_epochs=3)
    scores = [0.1, 0.9, 0.2, 0.3, 0.4]
    result, seen, stages = scripted(
        scores, settings, "constituency", encoder="ctbcnn", embedding="rand"
    )
    assert stages == ["pretraining"] * 3 + ["history"] * 2
    assert result.dev["accuracy"] == 0.4

    def pretrained(params):
        return params["encoder"]["composition"]["kernel"], params["embedding"]["offsets"]

    for final, best, other in zip(*map(pretrained, (result.params, seen[1], seen[2])), strict=True):
        assert np.array_equal(final, best) and not np.array_equal(final, other)
    assert not np.array_equal(*(params["encoder"]["conv0_child_kernels"] for params in seen[3:]))


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(dj.UserError, match=r"not finite at step \d of epoch \d; lower"):
        scripted([0.5] * 4, dataclasses.replace(SGD, learning_rate=1e30, epochs=4))


def test_the_workdirs_files_agree(workdir):
    metrics = read_json(workdir / "metrics.json")
    history = read_json_lines(workdir / "history.jsonl")
    predictions = read_json_lines(workdir / "predictions.jsonl")
    assert [line["epoch"] for line in history] == [1, 2, 3, 4, 5, 6]
    assert metrics["dev"]["accuracy"] == max(line["dev"]["accuracy"] for line in history) > 0.6
    right = [row["label"] == row["prediction"] for row in predictions]
    assert metrics["test"]["accuracy"] == sum(right) / 36
    seconds = metrics["seconds"]
    assert seconds["train"] == pytest.approx(sum(line["train_seconds"] for line in history))
    assert seconds["total"] > seconds["prepare"] + seconds["compile"] + seconds["train"]
    assert read_json(workdir / "config.json")["versions"]["jax"] == jax.__version__


def test_a_seed_fixes_the_run(workdir, tmp_path):
    def run(seed):
        config = small_config({"parser": "chain", "train.epochs": 6, "seed": seed})
        dj.train_and_evaluate(config, tmp_path / str(seed))
        return probabilities(read_json_lines(tmp_path / str(seed) / "predictions.jsonl"))

    first = probabilities(read_json_lines(workdir / "predictions.jsonl"))
    assert_repeats(run(0), first)
    assert np.abs(run(1) - first).max() > 0.01


def test_cross_validation_scores_each_example_once_in_file_order(tmp_path):
    metrics = dj.train_and_evaluate(small_config({"data.folds": 2}), tmp_path / "all")
    rows = read_json_lines(tmp_path / "all" / "predictions.jsonl")
    assert [row["text"] for row in rows] == [" ".join(q.text.words) for q in questions()]
    right = np.mean([row["label"] == row["prediction"] for row in rows])
    assert metrics["test"]["accuracy"] == pytest.approx(right)
    assert dj.load(tmp_path / "all").classes[0] == "method"

    alone = dj.train_and_evaluate(small_config({"data.folds": 2, "data.fold": 1}), tmp_path / "one")
    assert_repeats(alone["test"], metrics["folds"][1]["test"])


def test_only_the_training_part_gets_phrases(tmp_path):
    path = tmp_path / "a.trees"
    path.write_text("".join(f"({n % 2} (0 a{n}) (1 b{n}))\n" for n in range(20)))
    config = small_config({"data.train": str(path), "data.phrases": True, "parser": "chain"})
    inputs = Inputs(run_settings(config))
    splits = inputs.splits()
    parts = inputs.encode(splits)
    preprocessor = parts[0].texts.preprocessor
    assert [len(part.texts) for part in parts] == [3 * 17, 1, 2]
    assert not {w for e in [*splits.dev, *splits.test] for w in e.text.words if w} & {
        *preprocessor.vocabulary.words
    }


def test_phrases_need_labelled_brackets(tmp_path):
    path = write_question_trees(tmp_path / "a.trees")
    with pytest.raises(dj.UserError, match="gives no labelled phrases"):
        dj.prepare(small_config({"data.train": path, "data.phrases": True, "parser": "chain"}))
