"""`check_encoder` names each way in which an encoder can break the contract."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest
from helpers import small_config

import depcnn_jax as dj


def encoder_of(nodes=lambda self, x, batch, train: x, **members):
    @nn.compact
    def node_vectors(self, rows, batch, train):
        return nodes(self, nn.Dense(4)(rows[batch.index]), batch, train)

    return type("Mine", (dj.Encoder,), {"node_vectors": node_vectors, **members})


def unmasked(self, x, batch, train):
    return nn.softmax(x @ x.T, where=batch.segments[None] >= 0) @ x


def behind_a_zero_gate(self, x, batch, train):
    return x + self.param("gate", nn.initializers.zeros, ()) * unmasked(self, x, batch, train)


def mean(self, x, batch):
    return jax.ops.segment_sum(x, batch.segments, batch.texts) / batch.lengths[:, None]


def batch_norm(self, x, batch, train):
    return nn.BatchNorm(use_running_average=not train)(x)


def root_of_zero(self, x, batch, train):
    return x + jnp.sqrt(jnp.square(x * (batch.segments[:, None] >= 0)))


BROKEN = [
    ("independence", encoder_of(unmasked)),
    ("independence", encoder_of(behind_a_zero_gate)),
    ("padding", encoder_of(lambda _, x, batch, train: x + x[-1:] * (batch.segments[-1] >= 0))),
    (r"shapes: node_vectors gives \(71,\)", encoder_of(lambda _, x, batch, train: x.sum(1))),
    (r"shapes: it gives \(71, 4\)", encoder_of(pool=lambda _, x, batch: x)),
    (
        "shapes: those of its parameters",
        encoder_of(lambda _, x, b, t: x + 0 * nn.Dense(len(x))(x.T).T),
    ),
    ("state: .*BatchNorm", encoder_of(batch_norm)),
    ("randomness", encoder_of(lambda _, x, b, train: nn.Dropout(0.5, deterministic=False)(x))),
    ("finite values: a place that holds no text", encoder_of(pool=mean)),
    ("gradients: that of Dense_0/bias", encoder_of(root_of_zero)),
    ("fields: act is a function", encoder_of(act=lambda x: x, __annotations__={"act": object})),
    (
        "pooling",
        encoder_of(
            __call__=lambda self, r, b, t=False: 2 * self.pool(self.node_vectors(r, b, t), b)
        ),
    ),
]


@pytest.mark.parametrize(("part", "encoder"), BROKEN, ids=range(len(BROKEN)))
def test_a_fault_is_named(part, encoder):
    with pytest.raises(dj.UserError, match=f"Mine breaks the contract on {part}"):
        dj.check_encoder(encoder())


@pytest.mark.parametrize(
    "encoder", [dj.DepCNN(filters=3, max_length=4), dj.RecursiveNet()], ids=[0, 1]
)
def test_sound_encoders_pass(encoder):
    assert dj.check_encoder(encoder, dim=5) is None


def test_training_warns_of_a_plugin_that_mixes_texts_and_refuses_one_that_cannot_train(
    tmp_path, registries, caplog
):
    dj.register_encoder("mixing")(encoder_of(unmasked, layers=3, __annotations__={"layers": int}))
    changes = {"train.epochs": 1, "model.encoder": "mixing", "model.dim": 16}
    dj.compare("quickstart", {}, tmp_path / "a", seeds=1, changes=changes)
    assert "check_encoder fails" in caplog.text and "on independence" in caplog.text
    assert "config's model.layers=1, and not its field's default, 3" in caplog.text
    assert "cannot be trusted" in (tmp_path / "a" / "table.md").read_text()
    dj.register_encoder("normed")(encoder_of(batch_norm))
    with pytest.raises(dj.UserError, match=r"use nn\.LayerNorm"):
        dj.train_and_evaluate(small_config({}, "normed"), tmp_path / "b")
