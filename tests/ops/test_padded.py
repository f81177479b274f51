"""The public ops on padded `[batch, length]` arrays: every form is right, or else loud."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import depcnn_jax as dj

TREES = [[1, -1, 1], [1, 3, 1, -1, 3], [-1]]
RNG = np.random.default_rng(0)
KERNEL, BIAS = RNG.normal(size=(2, 3, 3)).astype("f4"), RNG.normal(size=3).astype("f4")
MASK = np.arange(5) < np.array([[len(tree)] for tree in TREES])
VECTORS = np.where(MASK[..., None], RNG.normal(size=(3, 5, 3)), 9).astype("f4")
SIDES = np.array([[0, 0, 1, 7, 7], [0, 0, 1, 7, 1], [7] * 5])  # Roots' and padding's are not read.
WEIGHTS = jnp.asarray(KERNEL), jnp.asarray(BIAS)
WORDS = np.arange(5), np.ones(5, "f4")


def heads(padding, spacy=False):
    rows = [[n if spacy and head < 0 else head for n, head in enumerate(t)] for t in TREES]
    return np.array([row + [padding] * (5 - len(row)) for row in rows])


def by_node(values):
    return np.pad(values, ((0, 5 - len(values)), (0, 0)))


def conv(vectors, parents, relations=SIDES, mask=None):
    return dj.tree_conv(vectors, parents, relations, WEIGHTS[0][0], *WEIGHTS, mask)


def compose(vectors, parents, sides=SIDES, mask=None, height=0):
    return dj.recursive_vectors(vectors, parents, sides, *WEIGHTS, height, mask)


# Each op on a padded batch, and the textbook's on one text.
OPS = {
    "tree_conv": (
        lambda x, p, m: conv(x, p, mask=m),
        lambda x, p, sides: by_node(reference.tree_conv(x, p, sides, KERNEL[0], KERNEL, BIAS)),
    ),
    "recursive_vectors": (
        lambda x, p, m: compose(x, p, mask=m),
        lambda x, p, _: by_node(reference.recursive(x, p, KERNEL, BIAS)),
    ),
    "dependency_conv": (
        lambda x, p, m: dj.dependency_conv(x, *WORDS, m, *WEIGHTS),
        lambda x, p, _: by_node(reference.window_conv(x, KERNEL, BIAS)),
    ),
    "pooled_dependency_conv": (  # A negative index counts from the end.
        lambda x, p, m: dj.pooled_dependency_conv(x, WORDS[0] - 5, WORDS[1], m, *WEIGHTS),
        lambda x, p, _: reference.window_conv(x, KERNEL, BIAS).max(0)[None],
    ),
    "max_pool": (lambda x, p, m: dj.max_pool(x, m), lambda x, p, _: x.max(0)[None]),
    "k_slot_pool": (
        lambda x, p, m: dj.k_slot_pool(x, m),
        lambda x, p, _: reference.pool(x, "k_slot", 2, p).reshape(1, 2, 3),
    ),
    "three_slot_pool": (
        dj.three_slot_pool,
        lambda x, p, _: reference.pool(x, "three_slot", 3, p).reshape(1, 3, 3),
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_a_traced_batch_with_spacys_roots_and_zero_padding_matches_a_loop(name):
    ours, textbook = OPS[name]

    def traced(vectors):
        return ours(vectors, *jax.lax.optimization_barrier((heads(0, spacy=True), MASK)))

    def by_text(vectors):
        texts = zip(vectors, TREES, SIDES, strict=True)
        return np.stack([textbook(x[: len(tree)], tree, sides) for x, tree, sides in texts])

    reference.assert_matches(traced, by_text, VECTORS)


@pytest.mark.parametrize("transform", [lambda op: op, jax.jit, jax.vmap, jax.pmap])
def test_depths_under_each_transform_with_two_batch_axes(transform):
    parents = np.stack([heads(-1), heads(0, spacy=True), heads(99)])[None]
    mask = np.broadcast_to(MASK, parents.shape)
    wanted = [[reference.depth(t, n) if n < len(t) else -1 for n in range(5)] for t in TREES]
    assert transform(dj.tree_depths)(parents, mask).tolist() == [[wanted] * 3]


def test_a_batch_of_depths_gives_each_text_its_weights():
    depths, kernel = np.array([[2, 1, -1], [1, 2, 3]]), WEIGHTS[0][0]
    wanted = [reference.sigmoid(kernel @ row + BIAS) for row in depths]
    assert_allclose(dj.depth_weights(depths, kernel, WEIGHTS[1]), wanted, rtol=1e-5)


def test_each_sentence_of_a_text_may_have_a_root_that_heads_itself():
    assert dj.tree_depths([2, 0, 2, 4, 4]).tolist() == [2, 3, 1, 2, 1]


def test_narrow_integers_do_not_overflow():
    pooled = dj.k_slot_pool(np.ones((2, 1), "f4"), np.array([100, 100], np.int8), texts=101)
    assert pooled[100].tolist() == [[1], [1]] and pooled.sum() == 2


ROW, LEFT = VECTORS[1], np.zeros(5, int)
FAULTS = {
    "cycle": (lambda x, p: conv(x, p, LEFT), [2, 3, 0, 3, -1]),
    "leads into a cycle": (lambda x, p: compose(x, p, LEFT), [1, 2, 0, -1, -1]),
    r"parents\[1\] is 5": (lambda x, p: conv(x, p, LEFT), [2, 5, -1, 2, 2]),
    r"parents\[3\] is -2": (lambda x, p: conv(x, p, LEFT), [1, -1, 1, -2, 1]),
    "is padding": (lambda x, p: conv(x, p, LEFT, MASK[0]), [3, -1, 1, -1, -1]),
    "in another text": (
        lambda x, p: dj.three_slot_pool(x, p, np.array([0, 0, 0, 1, 1]), 2),
        [1, -1, 1, 1, -1],
    ),
    r"relations\[2\] is 2": (lambda x, r: conv(x, TREES[1], r), [0, 0, 2, 0, 0]),
    r"relations\[0\] is -1": (lambda x, r: conv(x, TREES[1], r), [-1, 0, 0, 0, 0]),
    "must be binary": (lambda x, sides: compose(x, TREES[1], sides), LEFT),
    "deeper than height=2": (lambda x, p: compose(x, p, SIDES[1], height=2), TREES[1]),
    "mask must be boolean": (dj.max_pool, [1, 1, 1, 0, 0]),
    "after a 1": (lambda x, m: dj.dependency_conv(x, *WORDS, m, *WEIGHTS), [1, 1, 1, 0, 0]),
    r"segments\[2\] is True, after a gap": (dj.k_slot_pool, [True, False, True, True, False]),
    r"index\[4\] is 5": (
        lambda x, index: dj.pooled_dependency_conv(x, index, WORDS[1], LEFT, *WEIGHTS),
        [1, 2, 3, 4, 5],
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_wrong_id_raises_when_concrete_and_gives_nan_when_traced(message):
    op, ids = FAULTS[message]
    with pytest.raises(dj.UserError, match=message):
        op(jnp.asarray(ROW), np.array(ids))
    assert np.isnan(jax.jit(op)(ROW, np.array(ids))).all()


@pytest.mark.parametrize("transform", [lambda op: op, jax.jit])
def test_segments_are_refused_as_a_mask(transform):
    with pytest.raises(dj.UserError, match="mask must be boolean"):
        transform(dj.tree_depths)(np.array([1, -1, -1, 2]), np.array([0, 0, 1, 1]))


def test_the_gradient_of_a_compiled_function_that_closes_over_its_mask():
    gradient = jax.grad(jax.jit(lambda x: dj.max_pool(x, MASK).sum()))(VECTORS)
    largest = np.where(MASK[..., None], VECTORS, -np.inf).max(1, keepdims=True)
    assert ((gradient == 1) == (largest == VECTORS)).all()


def test_what_padding_holds_reaches_no_gradient():
    def total(kernel, vectors):
        return dj.tree_conv(vectors, heads(0), SIDES, kernel, *WEIGHTS, MASK).sum()

    gradient = jax.grad(total)(WEIGHTS[0][0], np.where(MASK[..., None], VECTORS, np.nan))
    assert_allclose(gradient[:, 0], VECTORS[MASK].sum(0), rtol=1e-5)


def test_integer_vectors_are_not_truncated():
    vectors = np.arange(15).reshape(5, 3) % 2
    wanted = reference.recursive(vectors.astype("f4"), TREES[1], KERNEL, BIAS)
    assert_allclose(compose(vectors, TREES[1], SIDES[1]), wanted, atol=1e-5)


def test_one_wrong_row_spoils_the_depths_and_the_gradient_of_its_whole_call():
    conll = np.where(MASK, heads(-1) + 1, 0)
    with pytest.raises(dj.UserError, match=r"parents\[1, \d\] .* subtract 1 from CoNLL-U's"):
        dj.tree_depths(conll, MASK)
    assert (jax.jit(dj.tree_depths)(conll, MASK) == np.iinfo(np.int32).min).all()
    gradient = jax.jit(jax.grad(lambda x, p: conv(x, p, 0 * SIDES, MASK).sum()))(VECTORS, conll)
    assert np.isnan(gradient[MASK]).all()
