"""A graph that is traced from a JAX function gives that function's values in ONNX Runtime."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax
from numpy.testing import assert_allclose

from depcnn_jax.apps.exporting.onnx_graphs.builder import Untranslatable
from depcnn_jax.apps.exporting.onnx_graphs.writer import GraphWriter
from depcnn_jax.inference.runtime.graphs import Graph
from depcnn_jax.ops.distance import path_distances, tree_distances
from depcnn_jax.ops.pooling import k_slot_pool, max_pool, three_slot_pool
from depcnn_jax.transformer.architecture import ACTIVATIONS

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 4)).astype(np.float32)
PICKS = np.array([-7, -5, -1, 0, 4, 4, 5, 9], np.int32)  # Before, within and past five rows.
ROWS = RNG.normal(size=(8, 4)).astype(np.float32)

GROUPS = {
    "gathers": lambda x, n: [
        x[n],
        x[:, n],
        x[n, n[::-1]],
        x.at[n].get(mode="fill", fill_value=7),
        jnp.take_along_axis(x, n[:4, None], 0, mode="clip"),
        jax.vmap(lambda row, place: row[place])(x, n[:5]),
        jax.vmap(lambda start: lax.dynamic_slice(x, (start, 1), (2, 2)))(n),
        lax.dynamic_slice(x, (n[-1], n[3]), (2, 3)),
    ],
    "scatters": lambda x, n: [
        x.at[n].add(ROWS),
        x.at[n].max(ROWS, mode="clip"),
        x.at[n[2:], n[:-2]].min(ROWS[2:, 0]),
        x.at[n[3:5]].set(ROWS[:2]),
        jax.ops.segment_sum(ROWS, n, 5),
        max_pool.unchecked(jnp.asarray(ROWS), n, 5),
        lax.dynamic_update_slice(x, ROWS[:2, :3], (n[-1], n[3])),
    ],
    "checked_ops": lambda x, n: [
        k_slot_pool(ROWS, n == n),
        three_slot_pool(ROWS, 0 * n, n == n),
        tree_distances(n // 99 + jnp.arange(8) // 2, n == 9),
        path_distances(n // 99 + jnp.arange(8) // 2, n == 9, n == -5),
        max_pool(ROWS, n, 5),  # Out of range, and so NaN.
    ],
    "integers": lambda x, n: [n // 2, n % 3, -n // 4, n & 6, n**2, jnp.cumsum(n), (n > 0).any()],
    "functions": lambda x, n: [
        *(activation(x) for activation in ACTIVATIONS.values()),
        jax.nn.softplus(x),
        jax.nn.elu(x),
        jax.nn.softmax(x, 0),
        jax.nn.log_softmax(x),
        jnp.clip(x, -0.5, 0.2),
    ],
    "shapes": lambda x, n: [
        jnp.pad(x, ((1, 0), (0, 2)), constant_values=3),
        jnp.roll(x, 2, 0)[::-1, ::2],
        jnp.tile(x, (2, 1)),
        jnp.stack(jnp.split(x, 2, 1), 1),
        jnp.einsum("ab,cb,ad->cda", x, ROWS, x),
        lax.conv(x.T[None], ROWS.T.reshape(2, 4, 4), (1,), "SAME"),
    ],
    "orders": lambda x, n: [jnp.argsort(-n), jnp.sort(x, 0), *lax.top_k(x, 2), x.argmin(0)],
    "loops": lambda x, n: [
        *lax.scan(lambda total, row: (total / 2 + row, total), x[0], x, reverse=True),
        lax.fori_loop(0, n[4], lambda step, total: total * x + step, x),
        lax.switch(n[4] - 3, [jnp.sin, jnp.cos, jnp.exp], x),
    ],
}


def written(folder, function, params, inputs, int8=False, **options):
    GraphWriter(folder, "weights.bin", int8).write("f.onnx", function, params, inputs, **options)
    onnx.checker.check_model(folder / "f.onnx", full_check=True)
    return Graph(folder / "f.onnx")


def operators(folder):
    return [node.op_type for node in onnx.load(folder / "f.onnx").graph.node]


@pytest.mark.parametrize(
    ("group", "is_standalone"), [*((group, False) for group in GROUPS), ("scatters", True)]
)
def test_primitives_give_jaxs_values_even_out_of_range(group, is_standalone, tmp_path):
    def function(_, inputs):
        return {f"y{n}": y for n, y in enumerate(GROUPS[group](inputs["x"], inputs["picks"]))}

    inputs = {"x": X, "picks": PICKS}
    graph = written(tmp_path, function, None, inputs, is_standalone=is_standalone)
    for name, wanted in jax.jit(function)(None, inputs).items():
        assert_allclose(graph(name, **inputs), wanted, atol=1e-5, err_msg=name, strict=True)


def test_standard_layers_become_one_operator_each_and_take_any_number_of_rows(tmp_path):
    params = {"params": {"LayerNorm_0": {"scale": ROWS[0], "bias": ROWS[1]}}}

    class Block(nn.Module):
        @nn.compact
        def __call__(self, inputs):
            return {"y": jax.nn.softmax(ACTIVATIONS["gelu"](nn.LayerNorm()(inputs["x"])))}

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 4"), np.float32)
    graph = written(tmp_path, Block().apply, params, {"x": rows})
    assert {*operators(tmp_path)} == {"Cast", "LayerNormalization", "Gelu", "Softmax", "Identity"}
    wanted = jax.jit(Block().apply)(params, {"x": ROWS})["y"]
    for count in (1, 8):
        assert_allclose(graph("y", x=ROWS[:count]), wanted[:count], atol=1e-6)


@pytest.mark.parametrize("is_standalone", [False, True])
def test_eight_bits_take_a_quarter_and_leave_each_row_to_itself(is_standalone, tmp_path):
    table, kernel = RNG.normal(size=(2, 256, 256)).astype(np.float32)
    table[1] *= 1000  # One scale for the whole batch would round the other row to nothing.

    def function(params, inputs):
        return {"y": params[0][inputs["ids"]] @ params[1]}

    ids = np.array([0, 1], np.int32)
    graph = written(
        tmp_path, function, (table, kernel), {"ids": ids}, True, is_standalone=is_standalone
    )
    found, wanted = graph("y", ids=ids), table[ids] @ kernel
    errors = np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
    assert (errors > 1e-4).all() and (errors < 0.03).all()
    assert (graph("y", ids=ids * 0)[0] == found[0]).all()
    assert (tmp_path / "weights.bin").stat().st_size < 0.27 * (table.nbytes + kernel.nbytes)


def test_a_primitive_with_no_rule_is_named(tmp_path):
    with pytest.raises(Untranslatable, match="JAX's fft"):
        written(tmp_path, lambda _, inputs: {"y": jnp.fft.rfft(inputs["x"]).real}, None, {"x": X})
