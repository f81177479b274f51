"""The public train state, step and epoch, on a model with nothing of this package in it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import depcnn_jax as dj

X, Y = np.array([1.0, 2.0, 5.0], "f4"), np.array([3.0, 1.0, 7.0], "f4")
KEY, ONES = jax.random.key(0), np.ones(3, "f4")


def line(variables, x, rngs):
    return variables["params"] * x


def noisy_line(variables, x, rngs):
    return variables["params"] * x + jax.random.normal(rngs["dropout"], x.shape)


def start(optimizer, apply_fn=line, average=0.0, **options):
    step = dj.make_train_step(apply_fn, optax.squared_error, optimizer, **options)
    return dj.TrainState.create(jnp.ones(()), optimizer, average), step


def test_a_step_with_weights_padding_and_a_penalty_by_hand():
    state, step = start(optax.sgd(0.1), penalty_fn=lambda slope: 3 * slope**2)
    state, loss = step(state, ((X,), Y, np.array([2.0, 1.0, 0.0])), KEY)
    assert loss == pytest.approx((2 * (1 - 3) ** 2 + (2 - 1) ** 2) / 2 + 3)
    gradient = (2 * 2 * (1 - 3) * 1 + 2 * (2 - 1) * 2) / 2 + 6
    assert (state.step, state.params) == (1, pytest.approx(1 - 0.1 * gradient))


def test_one_key_gives_each_step_its_own_noise_and_the_same_again():
    first, step = start(optax.sgd(0.0), noisy_line)
    second, loss = step(first, ((X,), Y, ONES), KEY)
    assert step(first, ((X,), Y, ONES), KEY)[1] == loss != step(second, ((X,), Y, ONES), KEY)[1]


@pytest.mark.parametrize(("steps", "taken"), [(None, 3), (2, 2)])
def test_an_epoch_is_the_plain_loop_over_its_steps(steps, taken):
    state, step = start(optax.adam(0.1), noisy_line, average=0.5)
    batches = (np.stack([X, -X, 2 * X]),), np.stack([Y] * 3), np.ones((3, 3), "f4")
    wanted, losses = state, [0.0] * 3
    for n in range(taken):
        wanted, losses[n] = step(wanted, jax.tree.map(lambda a, n=n: a[n], batches), KEY)

    on_one_device = jax.tree.map(lambda array: array[None], batches)
    got = dj.make_train_epoch(step)(state.replicate(), on_one_device, KEY, steps)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5), got, (wanted, np.array(losses)))


def test_uneven_shards_of_a_batch_take_the_whole_batchs_step():
    state, step = start(optax.sgd(0.01), penalty_fn=jnp.square)
    shares = (np.stack([X, X]),), np.stack([Y, Y]), np.array([[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
    split, losses = jax.vmap(step, (None, 0, None), axis_name="devices")(state, shares, KEY)
    whole, loss = step(state, ((X,), Y, ONES), KEY)
    assert_allclose([*split.params, *losses], [whole.params] * 2 + [loss] * 2, rtol=1e-6)


def test_seeds_train_side_by_side_under_vmap():
    state, step = start(optax.sgd(0.01), noisy_line)
    keys = jax.random.split(KEY)
    together, _ = jax.vmap(step, (None, None, 0))(state, ((X,), Y, ONES), keys)
    alone = [step(state, ((X,), Y, ONES), key)[0].params for key in keys]
    assert alone[0] != alone[1]
    assert_allclose(together.params, alone, rtol=1e-6)


def test_a_transformation_that_asks_for_the_loss_gets_it():
    state, step = start(optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau()))
    state, loss = step(state, ((X,), Y, ONES), KEY)
    assert optax.tree.get(state.opt_state, "best_value") == loss == 3


def test_a_loss_that_is_already_a_mean_is_refused():
    step = dj.make_train_step(line, lambda a, b: optax.squared_error(a, b).mean(), optax.sgd(1))
    with pytest.raises(dj.UserError, match="one number for each example"):
        step(start(optax.sgd(1))[0], ((X,), Y, ONES), KEY)


def test_padding_whose_loss_is_not_finite_leaves_the_gradient_alone():
    state, step = start(optax.sgd(0.1))
    padded, _ = step(state, ((X,), np.array([3.0, 1.0, np.nan]), np.array([1.0, 1.0, 0.0])), KEY)
    assert padded.params == pytest.approx(
        float(step(state, ((X[:2],), Y[:2], ONES[:2]), KEY)[0].params)
    )
