import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import random_brackets, random_parents, random_words
from numpy.testing import assert_allclose, assert_array_equal

import depcnn_jax as dj
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.ops.levels import by_level


@pytest.fixture(params=["cpu", "default"])
def platform(request, monkeypatch):
    """Takes the CPU's path, or the one that accelerators take."""

    def choose(*inputs, **paths):
        taken.append(request.param)
        return paths[request.param](*inputs)

    taken = []
    monkeypatch.setattr(jax.lax, "platform_dependent", choose)
    for op in (dj.pooled_dependency_conv, dj.tree_conv):
        op.unchecked.clear_cache()
        request.addfinalizer(op.unchecked.clear_cache)
    yield
    assert taken


def normal(rng, *shape):
    return jnp.asarray(rng.normal(size=shape), jnp.float32)


def assert_same_value_and_gradients(ours, theirs, *inputs):
    value, pull_back = jax.vjp(jax.jit(ours), *inputs)
    expected, expected_pull_back = jax.vjp(theirs, *inputs)
    assert_allclose(value, expected, atol=1e-4)
    cotangent = normal(np.random.default_rng(9), *value.shape)
    for got, wanted in zip(pull_back(cotangent), expected_pull_back(cotangent), strict=True):
        assert np.abs(wanted).max() > 0
        assert_allclose(got, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_depths_of_random_forests(seed):
    parents = random_parents(np.random.default_rng(seed), 40, roots=1 + seed)
    expected = [reference.depth(parents, node) for node in range(40)]
    assert jax.jit(dj.tree_depths)(parents).tolist() == expected


@pytest.mark.parametrize("size", [1, 2, 3, 64, 65, 5000])
def test_depths_of_a_chain(size):
    assert_array_equal(dj.tree_depths(jnp.arange(size) - 1), np.arange(size) + 1)


def test_depths_of_padded_rows_under_vmap():
    parents = jnp.array([[1, -1, 1, -1], [-1, 0, -1, -1]])
    mask = jnp.arange(4)[None] < jnp.array([[3], [2]])
    assert jax.vmap(dj.tree_depths)(parents, mask).tolist() == [[2, 1, 2, -1], [1, 2, -1, -1]]


def test_depth_weights_and_their_gradient_by_hand():
    depths, bias = jnp.array([2, -1]), jnp.array([0.5, 0.0])
    kernel = jnp.array([[0.1, 0.2], [0.3, 0.4]])
    expected = 1 / (1 + np.exp(-np.array([0.1 * 2 - 0.2 + 0.5, 0.3 * 2 - 0.4])))
    assert_allclose(jax.jit(dj.depth_weights)(depths, kernel, bias), expected, rtol=1e-6)
    gradient = jax.grad(lambda kernel: dj.depth_weights(depths, kernel, bias).sum())(kernel)
    assert_allclose(gradient, np.outer(expected * (1 - expected), [2, -1]), rtol=1e-5)


@pytest.mark.parametrize("width", [1, 3, 6])
def test_packed_convolution_matches_the_padded_one(width, platform):
    rng = np.random.default_rng(width)
    texts = [slice(0, 1), slice(1, 6), slice(6, 8)]
    segments, index = jnp.array([0, 1, 1, 1, 1, 1, 2, 2, -1, -1]), rng.integers(4, size=10)
    inputs = normal(rng, 4, 3), normal(rng, 10), normal(rng, width, 3, 5), normal(rng, 5)

    def by_text(rows, weights, kernel, bias):
        vectors = weights[:, None] * rows[index]
        return [reference.window_conv(vectors[text], kernel, bias) for text in texts]

    assert_same_value_and_gradients(
        lambda rows, weights, *rest: dj.dependency_conv(rows, index, weights, segments, *rest),
        lambda *inputs: jnp.concatenate([*by_text(*inputs), jnp.zeros((2, 5))]),
        *inputs,
    )
    assert_same_value_and_gradients(
        lambda rows, w, *rest: dj.pooled_dependency_conv(rows, index, w, segments, *rest, texts=4),
        lambda *inputs: jnp.stack([*(f.max(0) for f in by_text(*inputs)), jnp.zeros(5)]),
        *inputs,
    )


def test_several_widths_on_many_texts_equal_the_plain_operations(platform):
    rng = np.random.default_rng(0)
    segments = np.append(np.repeat(np.arange(23), rng.integers(7, size=23)), [-1, -1])
    index = rng.integers(30, size=len(segments))

    def apart(rows, weights, kernel, bias):
        parts = zip(jnp.split(kernel, [2, 3]), jnp.split(bias, 3), strict=True)
        features = [dj.dependency_conv(rows, index, weights, segments, *part) for part in parts]
        return dj.max_pool(jnp.hstack(features), segments, 23)

    def at_once(rows, weights, *rest):
        return dj.pooled_dependency_conv(rows, index, weights, segments, *rest, 23, (2, 1, 4))

    inputs = normal(rng, 30, 3), normal(rng, len(index)), normal(rng, 7, 3, 5), normal(rng, 15)
    assert_same_value_and_gradients(at_once, apart, *inputs)
    with pytest.raises(ValueError, match="need 7 kernel slices, not 6"):
        at_once(*inputs[:2], inputs[2][:6], inputs[3])


@pytest.mark.parametrize("place", range(3))
def test_the_pooled_convolution_does_not_hide_nan(place):
    weights, zeros = jnp.arange(3.0).at[place].set(jnp.nan), jnp.zeros(3, int)
    ones = jnp.ones((1, 1, 1))
    assert np.isnan(dj.pooled_dependency_conv(ones[0], zeros, weights, zeros, ones, ones[0, 0]))


def test_a_window_stops_at_the_end_of_a_full_row():
    ones = jnp.ones((3, 1))
    out = dj.dependency_conv(
        ones, jnp.arange(3), jnp.ones(3), jnp.zeros(3, int), jnp.ones((2, 1, 1)), jnp.zeros(1)
    )
    assert out.tolist() == [[2], [2], [1]]


def test_padding_cannot_win_the_maximum():
    # Every real window is negative; a window of padding would give the bias, 1.
    pooled = dj.pooled_dependency_conv(
        jnp.array([[-5.0]]),
        jnp.zeros(4, int),
        jnp.ones(4),
        jnp.array([0, 0, -1, -1]),
        jnp.ones((2, 1, 1)),
        jnp.ones(1),
    )
    assert pooled.tolist() == [[-5 + 1]]


def test_pooling_gives_a_tie_to_the_first_node_and_nothing_to_padding():
    features, segments = jnp.array([[1.0], [4.0], [4.0], [jnp.nan]]), jnp.array([0, 0, 0, -1])
    value, gradient = jax.value_and_grad(lambda f: dj.max_pool(f, segments, 2).sum())(features)
    assert (value, gradient.ravel().tolist()) == (4, [0, 1, 0, 0])


@pytest.mark.parametrize("place", range(3))
def test_pooling_does_not_hide_nan(place):
    features = jnp.arange(3.0).at[place].set(jnp.nan)[:, None]
    assert np.isnan(dj.max_pool(features, jnp.zeros(3, int))[0, 0])


def test_k_slots_by_hand():
    # One word of one goes to slot ceil(3/1) = 3; four go to ceil(3i/4) = 1, 2, 3, 3.
    features = jnp.array([7.0, -1, -2, -4, -3, 9])[:, None]
    pooled = dj.k_slot_pool(features, jnp.array([0, 1, 1, 1, 1, -1]), texts=2, k=3)
    assert pooled[..., 0].tolist() == [[0, 0, 7], [-1, -2, -3]]


def test_three_slots_by_hand():
    # Five levels, so depths 1 and 2 are above 0.6 * 5, and depth 3 is not.
    tree = read_brackets("(x (x a b) (x c (x d (x e f))))")
    assert tree.depths == (3, 2, 3, 1, 3, 2, 4, 3, 5, 4, 5)
    members = dj.three_slot_pool(jnp.eye(11), jnp.array(tree.parents), jnp.zeros(11, int))[0]
    slots = [np.flatnonzero(row).tolist() for row in members]
    assert slots == [[1, 3, 5], [0, 2], [4, 6, 7, 8, 9, 10]]


@pytest.mark.parametrize(("nodes", "count"), [(1, 1), (7, 40), (30, 1), (30, 4), (150, 2)])
def test_tree_convolution_matches_a_loop(nodes, count, platform):
    rng = np.random.default_rng(nodes)
    parents = np.append(random_parents(rng, nodes + 1, roots=1 + nodes // 10), [-1, -1])
    relations = rng.integers(count, size=len(parents))
    inputs = (
        normal(rng, len(parents), 3),
        normal(rng, 3, 4),
        normal(rng, count, 3, 4),
        normal(rng, 4),
    )
    reference.assert_matches(
        lambda vectors, *rest: dj.tree_conv(vectors, parents, relations, *rest),
        lambda vectors, *rest: reference.tree_conv(vectors, parents, relations, *rest),
        *inputs,
    )


@pytest.mark.parametrize("seed", range(40))
def test_tree_convolution_loses_no_child_however_relations_are_spread(seed):
    rng = np.random.default_rng(seed)
    relations = rng.choice(7, size=100, p=rng.dirichlet(np.full(7, 0.5)))
    star, scale = np.append(-1, np.zeros(99, int)), jnp.arange(1.0, 8)
    out = dj.tree_conv(
        jnp.ones((100, 1)), star, relations, jnp.zeros((1, 1)), scale[:, None, None], jnp.zeros(1)
    )
    assert out[0, 0] == (relations[1:] + 1).sum()


@pytest.mark.parametrize("count", [2, 16, 200, 3000])
@pytest.mark.parametrize("platform", ["default"], indirect=True)  # XLA counts a loop's body once.
def test_tree_convolution_costs_the_same_for_any_number_of_relations(count, platform):
    nodes, dim = 1000, 64
    shapes = [(nodes, dim), (dim, dim), (count, dim, dim), (dim,)]
    vectors, *weights = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)
    indices = jax.ShapeDtypeStruct((nodes,), jnp.int32)
    lowered = jax.jit(dj.tree_conv).lower(vectors, indices, indices, *weights)
    if not (costs := lowered.cost_analysis()):
        pytest.skip("this backend counts no operations")
    rows_multiplied = costs["flops"] / (2 * dim * dim)
    assert nodes < rows_multiplied < 3.5 * nodes


def test_each_stacked_layer_sees_one_level_further():
    chain, ones = jnp.arange(5) - 1, jnp.ones((1, 1))

    def at_root(vectors, layers):
        for _ in range(layers):
            vectors = dj.tree_conv(vectors, chain, jnp.zeros(5, int), ones, ones[None], ones[0])
        return vectors[0, 0]

    seen = [jax.grad(at_root)(jnp.ones((5, 1)), layers).ravel().tolist() for layers in (1, 2)]
    assert seen == [[1, 1, 0, 0, 0], [1, 2, 1, 0, 0]]


def test_recursive_net_matches_recursion_with_levels_wider_than_a_block():
    rng = np.random.default_rng(0)
    sizes = [1, 7, 12] + [2] * 70
    tree = read_brackets(" ".join(random_brackets(rng, random_words(rng, n)) for n in sizes))
    parents = np.array([*tree.parents, -1])
    sides = (np.arange(len(parents)) > parents).astype(int)
    reference.assert_matches(
        lambda vectors, *rest: dj.recursive_vectors(vectors, parents, sides, *rest),
        lambda vectors, *rest: reference.recursive(vectors, parents, *rest),
        *(normal(rng, len(parents), 3), normal(rng, 2, 3, 3), normal(rng, 3)),
    )


def test_recursive_net_on_a_tree_5000_levels_deep():
    parents = np.array(read_brackets("(x " + "w " * 5000 + ")").parents)
    sides = (np.arange(len(parents)) > parents).astype(int)
    kernel = jnp.array([[[0.5]], [[1.0]]])
    states = dj.recursive_vectors(jnp.ones((len(parents), 1)), parents, sides, kernel, jnp.zeros(1))
    expected = functools.reduce(lambda right, _: np.tanh(0.5 + right), range(4999), 1.0)
    assert_allclose(states[1, 0], expected, rtol=1e-5)


_RNG = np.random.default_rng(0)
_KERNEL, _BIAS, _SIDES = normal(_RNG, 2, 3, 3), normal(_RNG, 3), jnp.array([0, 0, 1, 1, 1])
ON_ONE_ROW = {
    "depth_weights": lambda x, p, s: dj.depth_weights(dj.tree_depths(p, s >= 0), x @ x.T, x[:, 0]),
    "dependency_conv": lambda x, p, s: dj.dependency_conv(x, _SIDES, x[:, 0], s, _KERNEL, _BIAS),
    "pooled": lambda x, p, s: dj.pooled_dependency_conv(x, _SIDES, x[:, 0], s, _KERNEL, _BIAS),
    "max_pool": lambda x, p, s: dj.max_pool(x, s),
    "k_slot_pool": lambda x, p, s: dj.k_slot_pool(x, s),
    "three_slot_pool": lambda x, p, s: dj.three_slot_pool(x, p, s),
    "tree_conv": lambda x, p, s: dj.tree_conv(x, p, _SIDES, _KERNEL[0], _KERNEL, _BIAS),
    "recursive_vectors": lambda x, p, s: dj.recursive_vectors(x, p, _SIDES, _KERNEL, _BIAS),
}


@pytest.mark.parametrize("name", ON_ONE_ROW)
def test_vmap_gives_each_row_its_own_value_and_gradient(name):
    parents = jnp.array([[1, -1, 1, -1, -1], [1, 3, 1, -1, 3]])
    segments = jnp.array([[0, 0, 0, -1, -1], [0, 0, 0, 0, 0]])
    op = ON_ONE_ROW[name]
    assert_same_value_and_gradients(
        lambda x: jax.vmap(op)(x, parents, segments),
        lambda x: jnp.stack([op(*row) for row in zip(x, parents, segments, strict=True)]),
        normal(np.random.default_rng(1), 2, 5, 3),
    )


def test_a_walk_spends_no_whole_block_on_a_level_of_one_node():
    levels = jnp.array([0] * 70 + list(range(1, 101)) + [101] * 3)

    def visit(nodes, state):
        order, places = state
        return order.at[nodes].add(places + 1, mode="drop"), places + len(nodes)

    order, places = by_level(levels, levels >= 0, visit, (0 * levels, 0), block=64)
    assert places == 64 + 8 + 100 * 8 + 8
    assert order.tolist() == [1] * 64 + [65] * 6 + list(range(73, 873, 8)) + [873] * 3


ROW, ONES = jnp.array([1, -1, 1]), jnp.ones((3, 1))
MISUSES = {
    r"leads into a cycle; heads count from 0": lambda: dj.tree_depths([2, 3, 0, 3]),
    r"parents\[1\] is 3, .* subtract 1": lambda: dj.tree_depths(np.array([2, 3, 0])),
    r"relations\[2\] is 1, .* the 1 child_kernels": lambda: dj.tree_conv(
        ONES, ROW, jnp.array([0, 9, 1]), ONES[:1], ONES[None, :1], ONES[0]
    ),
    r"sides\[0\] is -1": lambda: dj.recursive_vectors(ONES, ROW, -ROW, ONES[:2, None], ONES[0]),
    r"segments\[0\] is 1, .* texts=1": lambda: dj.max_pool(ONES, ROW),
    r"index\[2\] is 3, .* the 3 rows": lambda: dj.dependency_conv(
        ONES, jnp.arange(1, 4), ONES[:, 0], ROW, ONES[None, :1], ONES[0]
    ),
    r"shapes do not agree: segments is \(2,\)": lambda: jax.jit(dj.max_pool)(ONES, ROW[:2]),
    r"features is \(3, 3\)": lambda: dj.max_pool(jnp.eye(3), jnp.eye(3, dtype=bool)),
    "segments must hold integers": lambda: jax.jit(dj.max_pool)(ONES, jnp.ones(3)),
    "parents must hold integers": lambda: dj.tree_depths(ROW > 0),
    "omit texts": lambda: dj.max_pool(ONES, ROW > 0, texts=3),
}


@pytest.mark.parametrize("message", MISUSES)
def test_arrays_that_break_the_conventions_are_refused(message):
    with pytest.raises(dj.UserError, match=message):
        MISUSES[message]()


def test_masked_padding_may_have_any_head():
    assert dj.tree_depths(np.array([-1, 0, 2, 9]), np.arange(4) < 2).tolist() == [1, 2, -1, -1]


def test_traced_ids_raise_only_with_jit_disabled():
    depths, rows = jax.jit(jax.vmap(dj.tree_depths)), jnp.array([[1, -1], [1, 0]])
    assert "callback" not in depths.lower(rows).as_text()
    with jax.disable_jit(), pytest.raises(dj.UserError, match="cycle"):
        depths(rows)


@pytest.mark.parametrize("name", ["tree_conv", "pooled", "recursive_vectors"])
def test_second_derivatives_are_the_slopes_of_the_gradient(name):
    parents, segments = jnp.array([1, 3, 1, -1, 3]), jnp.zeros(5, int)
    x, direction = normal(np.random.default_rng(2), 2, 5, 3) / 2

    def gradient(op):
        return jax.grad(lambda x: jnp.sin(op(x, parents, segments)).sum())

    first = jax.jit(gradient(op := ON_ONE_ROW[name]))
    wanted = (first(x + 1e-3 * direction) - first(x - 1e-3 * direction)) / 2e-3
    assert_allclose(jax.jvp(first, (x,), (direction,))[1], wanted, atol=0.02, rtol=0.02)
    if name == "recursive_vectors":  # Only a loop of fixed length can be reversed.
        op = lambda x, p, _: dj.recursive_vectors(x, p, _SIDES, _KERNEL, _BIAS, height=3)  # noqa: E731
    found = jax.jit(jax.grad(lambda x: (gradient(op)(x) * direction).sum()))(x)
    assert_allclose(found, wanted, atol=0.02, rtol=0.02)
