"""The training step's shortcuts for tree models give the values and gradients of the plain way."""

import functools

import jax
import jax.numpy as jnp
import made_up
import numpy as np
import pytest
import reference
from helpers import awkward_trees, random_parents
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.models.catalog import build_encoder
from depcnn_jax.ops.fold import fold_trees
from depcnn_jax.ops.grouped_conv import grouped_tree_conv
from depcnn_jax.ops.tree_lstm import child_sum_states
from depcnn_jax.settings import ModelSettings
from depcnn_jax.training import layout
from depcnn_jax.trees.batch import Size
from depcnn_jax.trees.groups import Products, bound_to, laid_out, usual_sizes


def groups_of(encoder, batch):
    return tuple(laid_out(each, usual_sizes(each)) for each in encoder.products_to_group(batch))


@pytest.mark.parametrize("seed", range(20))
def test_each_node_finds_its_row_in_its_group_and_no_product_is_taken_twice(seed):
    rng = np.random.default_rng(seed)
    groups, rows = rng.integers(-1, 3, (2, 3, 30)), rng.integers(1, 7, (2, 3, 30))
    sizes = usual_sizes(products := Products(groups, rows, group_count=4))
    found = laid_out(products, sizes)
    assert sizes[3] == 0
    group_at = np.repeat([0, 1, 2, 3, -1], [*sizes, 1])
    assert (group_at[found.places] == groups).all()
    for batch in np.ndindex(2, 3):
        used = groups[batch] >= 0
        assert (found.rows[batch][found.places[batch][used]] == rows[batch][used]).all()
        pairs = set(zip(groups[batch][used], rows[batch][used], strict=True))
        assert np.count_nonzero(found.rows[batch]) == len(pairs)


def test_a_full_group_fits_and_one_more_product_does_not():
    products = Products(np.array([0, 0, 0, 1]), np.array([4, 5, 4, 4]), group_count=2)
    assert laid_out(products, (2, 1)).rows.tolist() == [4, 5, 4]
    assert laid_out(products, (1, 9)) is None


def test_convolution_in_groups_matches_a_loop():
    rng = np.random.default_rng(0)
    parents = random_parents(rng, 30, roots=3)
    relations, index = rng.integers(3, size=30), rng.integers(6, size=30)
    as_children = Products(np.where(parents < 0, -1, relations), index, group_count=4)
    groups = laid_out(Products(0 * index, index, 1), (7,)), laid_out(as_children, (6, 8, 6, 0))
    reference.assert_matches(
        lambda rows, *rest: grouped_tree_conv(
            rows[index], parents, relations, rest, ([rows], groups)
        ),
        lambda rows, *rest: reference.tree_conv(rows[index], parents, relations, *rest),
        *(rng.normal(size=shape).astype("f4") for shape in [(6, 3), (3, 4), (4, 3, 4), (4,)]),
    )


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("dtbcnn", {"dropout_by_word": True, "layers": 2}),
        ("dtbcnn", {}),
        ("ctbcnn", {"embedding_dropout": 0.0}),
        ("ctbcnn", {}),
        ("ctbcnn", {"pooling": "three_slot"}),
        ("hybrid", {"layers": 2, "word_dropout": 0.2}),
    ],
    ids=str,
)
def test_training_equals_the_pooled_node_vectors_of_a_batch_without_runs(name, changes):
    settings = {"filters": 4, "relations": 3, "embedding_dropout": 0.3} | changes
    encoder = build_encoder(name, ModelSettings(name, **settings).to_dict())
    trees = awkward_trees(encoder.trees)
    corpus = dj.Corpus.encode(trees, dj.Vocabulary.fit(trees, dim=5, relations=9))
    plain = corpus.batch([*range(len(trees)), 6, -1], Size(128, 32))
    groups = groups_of(encoder, plain)
    assert len(groups) == 2 * (name != "hybrid")
    rng, rows = np.random.default_rng(0), 4 * corpus.vectors[plain.vector_rows]
    shapes = jax.eval_shape(encoder.init, jax.random.key(0), rows, plain)
    variables = jax.tree.map(lambda s: rng.normal(0, 0.3, s.shape).astype("f4"), shapes)

    def as_in_training(encoder, rows, batch, train):
        return encoder(rows, bound_to(encoder, batch), train)

    def pooled(encoder, rows, batch, train):
        return encoder.pool(encoder.node_vectors(rows, batch, train), batch)

    def value_and_gradients(batch, method):
        def total(variables, rows, batch):
            rngs = {"dropout": jax.random.key(1)}
            encoded = encoder.apply(variables, rows, batch, True, method=method, rngs=rngs)
            return jnp.sin(encoded).sum(), encoded

        return jax.jit(jax.grad(total, (0, 1), has_aux=True))(variables, rows, batch)

    found = value_and_gradients(plain.replace(groups=groups), as_in_training)
    wanted = value_and_gradients(plain, pooled)
    assert all(np.abs(array).max() > 0 for array in jax.tree.leaves(wanted))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), found, wanted)


def test_a_call_that_overflows_a_group_takes_the_same_steps(cpu_layout, monkeypatch):
    config = made_up.config_for("dtbcnn")
    config.model.update(embedding="static", dim=4, filters=3, relations=2)
    config.train.update(batch_size=10, learning_rate=0.01)
    preprocessor, data = made_up.training_set(config, made_up.TREC._replace(examples=30))

    def after_an_epoch(has_groups):
        trainer = made_up.trainer(config, preprocessor, data)
        [((packed, _, _), _)] = trainer.stacks(1)
        assert bool(packed.batches[0].groups) == has_groups
        return trainer.run_epoch(1), trainer.state()

    fitting = after_an_epoch(has_groups=True)
    monkeypatch.setattr(layout, "usual_sizes", lambda sample: (*usual_sizes(sample)[:-1], 1))
    overflowing = after_an_epoch(has_groups=False)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), fitting, overflowing)


def test_texts_of_one_word_need_no_group_for_children():
    rows, kernels = jnp.array([[2.0], [3.0]]), jnp.full((2, 1, 1), 10.0)
    products = Products(np.zeros(2, int), np.array([1, 0]), 1), Products(np.full(2, -1), 0, 2)
    groups = [laid_out(each, usual_sizes(each)) for each in products]
    weights, roots = (kernels[0], kernels, jnp.ones(1)), np.full(2, -1)
    found = grouped_tree_conv(rows[::-1], roots, roots, weights, ([rows], groups))
    assert groups[1].sizes == (0, 0) and found.tolist() == [[31.0], [21.0]]


def doubled(encoder, rows, batch, train=False):
    return 2 * dj.DTBCNN.node_vectors(encoder, rows, batch, train)


def without_heads(encoder, rows, batch, train=False):
    return dj.DTBCNN.node_vectors(encoder, rows, batch.replace(parents=0 * batch.index - 1), train)


@pytest.mark.parametrize(("node_vectors", "is_fast"), [(doubled, True), (without_heads, False)])
def test_a_subclass_uses_the_groups_unless_it_changes_the_trees(node_vectors, is_fast, registries):
    dj.register_encoder("mine")(type("Mine", (dj.DTBCNN,), {"node_vectors": node_vectors}))
    config = made_up.config_for("dtbcnn")
    config.model.update(encoder="mine", dim=4, filters=3, relations=2)
    preprocessor, data = made_up.training_set(config, made_up.TREC._replace(examples=10))
    network, params = made_up.start(preprocessor, data)
    capacity = data.dataset.usual_capacity(10, 1, 30)
    plain = data.dataset.pack(np.arange(10), capacity)
    grouped = layout.Layout(network, data.dataset, capacity, 10, 1).with_groups(plain)
    assert grouped.batches[0].groups

    @jax.jit
    def logits(packed):
        return network.apply({"params": params}, vectors, packed)

    vectors = plain.distinct_vectors(data.dataset.vectors)
    assert_allclose(logits(grouped), logits(plain), atol=1e-5)
    assert ("stablehlo.sort" in logits.lower(grouped).as_text()) != is_fast  # As `tree_conv` does.


@pytest.mark.parametrize("base", [dj.DepCNN, dj.HybridCNN, dj.CTBCNN])
def test_no_fused_op_skips_a_subclasss_pooling(base):
    sevens = {"pool": lambda self, vectors, batch: jnp.full((batch.texts, 1), 7.0)}
    encoder = type("Mine", (base,), sevens)(**({"pooling": "global"} if base is dj.CTBCNN else {}))
    trees = awkward_trees(encoder.trees)
    corpus = dj.Corpus.encode(trees, dj.Vocabulary.fit(trees, dim=5))
    batch = corpus.batch([0, 1])
    batch = batch.replace(groups=groups_of(encoder, batch))

    def encoded(module, rows, batch):
        return module(rows, bound_to(module, batch), True)

    run = functools.partial(encoder.init_with_output, jax.random.key(0), method=encoded)
    found = jax.jit(lambda *inputs: run(*inputs)[0])(corpus.vectors[batch.vector_rows], batch)
    assert found.tolist() == [[7], [7]]


@pytest.mark.parametrize("height", [0, 40])
def test_the_tree_lstm_matches_a_fold_with_levels_wider_than_a_block(height):
    rng = np.random.default_rng(0)
    parents = jnp.asarray(random_parents(rng, 900, roots=100))
    assert (np.bincount(dj.tree_depths(parents)[np.unique(parents)[1:]]) > 64).any()

    def cell(kernels, inputs, below):
        kept, states = jnp.hsplit(below, 2)
        into, out, update = jnp.hsplit(inputs[:, :6] + states @ kernels[0], 3)
        memory = jax.nn.sigmoid(into) * jnp.tanh(update) + kept
        state = jax.nn.sigmoid(out) * jnp.tanh(memory)
        forget = jax.nn.sigmoid(inputs[:, 6:] + state @ kernels[1])
        return jnp.hstack([forget * memory, state])

    def ours(inputs, kernels):
        return child_sum_states(inputs[:, :6], inputs[:, 6:], parents, *kernels, height)

    def folded(inputs, kernels):
        return fold_trees(cell, kernels, inputs, parents, parents > -2, 4)[:, 2:]

    inputs, *kernels = (rng.normal(size=s).astype("f4") for s in [(900, 8), (2, 6), (2, 2)])
    found, wanted = (
        jax.jit(jax.value_and_grad(lambda *x, f=f: jnp.sin(f(*x)).sum(), (0, 1)))(inputs, kernels)
        for f in (ours, folded)
    )
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-3, rtol=1e-4), found, wanted)
