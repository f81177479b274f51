"""Schedules, AdamW, clipping, label smoothing, traced settings, and users' own functions."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import made_up
import numpy as np
import optax
import pytest
from helpers import assert_repeats, network_for, small_config
from numpy.testing import assert_allclose
from tiny_network import LABELS, SGD, TASK, setup, train

import depcnn_jax as dj
from depcnn_jax.inference.building import init_params
from depcnn_jax.models.layers import Dropout
from depcnn_jax.support.storage import read_json_lines
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.optimizers import learning_rate_factor
from depcnn_jax.training.trainer import Trainer
from depcnn_jax.trees.dataset import shuffled_batches

pytestmark = pytest.mark.usefixtures("registries")


def test_the_schedules_are_optaxs():
    found = [learning_rate_factor("cosine", step, 4, 24) for step in range(30)]
    decay = optax.cosine_decay_schedule(1, 20)
    assert_allclose(found, [0.25, 0.5, 0.75, 1, *map(decay, range(26))], atol=1e-6)
    assert [learning_rate_factor("constant", step, 0, 5) for step in (0, 9)] == [1, 1]


def matrices(params):
    return jax.tree.map(lambda array: array.ndim == 2 or array.ndim == 3, params)


@pytest.mark.parametrize(
    ("changes", "optimizer"),
    [
        (
            {"schedule": "linear", "epochs": 4, "warmup_epochs": 2},
            optax.sgd(lambda step: jnp.array([0.25, 0.5, 0.5, 0.25])[step]),
        ),
        ({"clip_norm": 0.01}, optax.chain(optax.clip_by_global_norm(0.01), optax.sgd(0.5))),
        (
            {"optimizer": "adamw", "learning_rate": 0.01, "weight_decay": 9.0},
            optax.adamw(0.01, weight_decay=9.0, mask=matrices),
        ),
    ],
)
def test_the_keys_take_the_steps_of_the_same_optax_chain(changes, optimizer):
    network, _, dataset = setup()
    params, epochs = train(dataclasses.replace(SGD, **changes), 4)  # Each is one step.
    packed, state = dataset.pack(np.arange(7)), optimizer.init(params)

    @jax.grad
    def gradient(params):
        logits = network.apply({"params": params}, packed.distinct_vectors(dataset.vectors), packed)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, LABELS)
        return losses.mean() + 0.1 * network.penalty(params)

    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(gradient(params), state, params)
        return optax.apply_updates(params, updates), state

    for _, got in epochs:
        params, state = step(params, state)
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=2e-5), got, params)


def test_label_smoothing_by_hand():
    logits = np.log(np.array([[0.5, 0.3, 0.2]], "f4"))
    [loss] = TASK.replace(label_smoothing=0.3).loss(logits, np.array([1]))
    assert loss == pytest.approx(-(0.1 * np.log(0.5) + 0.8 * np.log(0.3) + 0.1 * np.log(0.2)))


def test_a_traced_rate_drops_that_proportion_and_keeps_the_mean():
    def thin(rate):
        return Dropout(rate).apply(
            {}, np.ones((200, 50), "f4"), True, rngs={"dropout": jax.random.key(0)}
        )

    traced = jax.jit(thin)(0.75)
    assert set(np.unique(traced)) == {0, 4} and traced.mean() == pytest.approx(1, abs=0.06)
    assert_allclose(traced, thin(0.75))


def test_each_traced_rate_reaches_its_own_layer():
    rates = {"dropout": 0.1, "embedding_dropout": 0.3, "word_dropout": 0.6}
    _, preprocessor, dataset = setup(encoder="hybrid", **rates)
    network = network_for(preprocessor, TASK)
    params = init_params(network, preprocessor, jax.random.key(0))
    trainer = Trainer(network, params, TrainingSet(dataset, LABELS, TASK), SGD, seed=5)
    [[picks]] = shuffled_batches(dataset.lengths, 7, 1, np.random.default_rng([5, 1]))
    packed, labels = (
        jax.device_put(dataset.pack(picks, dataset.usual_capacity(7, 1))),
        LABELS[picks],
    )

    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(5, impl="threefry4x32"), 0), 0)
    vectors = packed.distinct_vectors(dataset.vectors)
    apply = jax.jit(network.apply, static_argnums=3)
    logits = apply({"params": params}, vectors, packed, True, rngs={"dropout": key})
    static = TASK.loss(logits, labels).mean() + 0.1 * network.penalty(params)
    assert trainer.run_epoch(1) == pytest.approx(float(static), rel=1e-5)


def test_a_sweep_compiles_once(tmp_path, caplog):
    def loss(number, changes):
        keys = {"train.optimizer": "adamw", "train.clip_norm": 1.0, "train.epochs": 1}
        keys |= {"model.embedding_dropout": 0.1}
        dj.train_and_evaluate(small_config(keys | changes), tmp_path / str(number))
        return read_json_lines(tmp_path / str(number) / "history.jsonl")[0]["loss"]

    sweep = {"train.learning_rate": 0.02, "train.l2": 0.0, "model.dropout": 0.0}
    sweep |= {"model.embedding_dropout": 0.4, "train.weight_decay": 0.5, "train.clip_norm": 0.01}
    sweep |= {"train.warmup_epochs": 0.5}
    losses = {loss("first", {})}
    with jax.log_compiles():
        losses |= {loss(key, {key: value}) for key, value in sweep.items()}
    assert len(losses) == 1 + len(sweep) and "Compiling " not in caplog.text


def test_a_users_loss_and_any_optax_state_resume_exactly(tmp_path):
    dj.register_loss("squared")(lambda logits, ids: ((logits - jax.nn.one_hot(ids, 6)) ** 2).sum(1))

    @dj.register_optimizer("odd")
    def odd(learning_rate):  # Its state has a random key, infinity, counters and masked parts.
        parts = {True: optax.lion(learning_rate), False: optax.adafactor(learning_rate)}
        noise = optax.add_noise(1e-6, 0.5, key=jax.random.key(0))
        plateau = optax.contrib.reduce_on_plateau(accumulation_size=1000)
        return optax.chain(noise, optax.partition(parts, matrices), plateau)

    def history(folder, epochs):
        keys = {"train.loss": "squared", "train.optimizer": "odd", "train.epochs": epochs}
        dj.train_and_evaluate(small_config(keys), tmp_path / folder)
        return [(e["loss"], e["dev"]) for e in read_json_lines(tmp_path / folder / "history.jsonl")]

    history("broken", 1)
    assert_repeats(history("broken", 3), whole := history("whole", 3))
    assert whole[-1][0] < whole[0][0] < 1.5  # Cross-entropy starts at log 6.


def test_a_plugin_cannot_replace_a_shipped_optimiser():
    with pytest.raises(dj.UserError, match="'adam' belongs to adam"):
        dj.register_optimizer("adam")(optax.adam)


def test_a_decaying_run_cannot_be_given_other_epochs(tmp_path):
    dj.train_and_evaluate(small_config({"train.schedule": "cosine"}), tmp_path)
    with pytest.raises(dj.UserError, match=r"train\.epochs \(over which its learning rate decays"):
        dj.train_and_evaluate(
            small_config({"train.schedule": "cosine", "train.epochs": 3}), tmp_path
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.train.loss=focal"], "unknown loss 'focal'; for one of your own, import"),
        (["--config.train.optimizer=adamww"], "did you mean adamw?"),
        (["--config.train.schedule=step"], "choose from constant, linear, cosine"),
        (["--config.train.warmup_epochs=99"], "past train.epochs"),
        (["--config.train.label_smoothing=1"], "at least 0 and below 1"),
        (["compare", "--vary=train.weight_decay=0,1"], "no optimiser in the grid reads"),
        (
            ["--plugin=l.py", "--config.train.loss=l", "--config.train.label_smoothing=0.1"],
            "part of the task's own loss",
        ),
    ],
)
def test_bad_settings_are_refused(cli, flags, message):
    Path("l.py").write_text("import depcnn_jax as dj\ndj.register_loss('l')(lambda a, b: a[:, 0])")
    status, _, log = cli(*flags, "--config=quickstart")
    assert status == 1 and message in log


@pytest.mark.parametrize("changes", [{}, {"average": 0.9, "clip_norm": 0.1, "schedule": "linear"}])
def test_adam_is_exactly_optaxs_on_a_large_table_of_words(changes, registries):
    config = made_up.config_for("cnn")
    config.model.update(embedding="rand", dim=4, filters=3)
    config.train.update(batch_size=4, learning_rate=0.01, **changes)
    dj.register_optimizer("optax")(lambda rate: optax.adam(rate))
    preprocessor, data = made_up.training_set(config, made_up.TREC._replace(examples=300))
    states = []
    for name in ("adam", "optax"):
        config.train.optimizer = name
        (trainer := made_up.trainer(config, preprocessor, data)).run_epoch(1)  # In two calls.
        states.append(trainer.state())
    assert_repeats(*states)
