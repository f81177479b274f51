"""The written-out backward passes against autodiff, and the choice of their precision."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from depcnn_jax.experiments.fitting import precision
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.transformer import products
from depcnn_jax.transformer.architecture import Architecture
from depcnn_jax.transformer.modules import Dropout, Transformer, parameter_shapes
from depcnn_jax.transformer.pieces import Pieces

HEADS = (2, 3, 5, 4)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (products.dense, [(5, 4), (4, 3), (3,)]),
        (products.dense, [(5, 4), (4, 3), None]),
        (products.attention, [HEADS, HEADS, HEADS, (1, 3, 5, 5)]),
    ],
)
def test_results_and_gradients_are_those_of_autodiff_but_for_rounding(function, shapes):
    rng = np.random.default_rng(0)
    arguments = [shape and rng.standard_normal(shape, np.float32) for shape in shapes]

    def passes(dtype):
        result, backward = jax.vjp(lambda *arrays: function(*arrays, dtype), *arguments)
        gradient = np.cos(np.arange(result.size, dtype="f4")).reshape(result.shape)
        return jax.tree.leaves((result, backward(gradient)))

    results = jax.jit(lambda: [passes(dtype) for dtype in (None, "float32", "bfloat16")])()
    for plain, exact, rounded in zip(*results, strict=True):
        assert_allclose(exact, plain, atol=1e-5)
        assert rounded.dtype == np.float32
        assert 1e-4 < np.linalg.norm(rounded - plain) / np.linalg.norm(plain) < 0.02


def test_a_transformer_with_rotary_positions_trains_in_bfloat16():
    """Its keys' gradient meets a transposition, which XLA must not fold into the product."""
    shape = Architecture(dim=16, layers=1, heads=2, feed_forward=8, window=8, rotary_bases=(1e4,))
    rng, (segments, positions) = np.random.default_rng(0), np.indices((2, 6))
    pieces = Pieces(None, None, positions, segments, segments, None)
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape), parameter_shapes(shape))
    module, vectors = Transformer(shape, remat=True, dtype="bfloat16"), rng.normal(size=(12, 16))

    def loss(params, train):
        return (module.apply({"params": params}, vectors, pieces, train) ** 3).sum()

    gradient = jax.jit(jax.grad(loss), static_argnums=1)
    plain, rounded = (ravel_pytree(gradient(params, train))[0] for train in (False, True))
    assert 1e-4 < np.linalg.norm(rounded - plain) / np.linalg.norm(plain) < 0.02


def test_dropout_gives_what_flax_gives():
    states, rngs = np.arange(1, 61, dtype="f4").reshape(6, 10), {"dropout": jax.random.key(0)}
    ours = jax.jit(Dropout(0.3).apply)({}, states, rngs=rngs)
    assert_allclose(ours, jax.jit(nn.Dropout(0.3, (), False).apply)({}, states, rngs=rngs), 1e-6)
    assert 0 < np.count_nonzero(ours) < states.size


@pytest.mark.parametrize(
    ("dtype", "has_transformer", "backend", "flags", "chosen"),
    [
        ("auto", True, "cpu", "avx2 avx512_bf16 gfni", "bfloat16"),
        ("auto", True, "cpu", "avx2 avx512f", "float32"),
        ("auto", True, "cpu", None, "float32"),
        ("auto", True, "gpu", "avx512_bf16", "float32"),
        ("auto", False, "cpu", "avx512_bf16", "float32"),
        ("float32", True, "cpu", "avx512_bf16", "float32"),
        ("bfloat16", False, "gpu", None, "bfloat16"),
    ],
)
def test_auto_is_bfloat16_only_for_a_transformer_on_a_cpu_that_has_it(
    dtype, has_transformer, backend, flags, chosen, monkeypatch, tmp_path
):
    if flags:
        (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    monkeypatch.setattr(precision, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert precision.with_chosen_dtype(TrainSettings(dtype=dtype), has_transformer).dtype == chosen
