"""The child-sum Tree-LSTM, run from the leaves of a forest to its roots."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from depcnn_jax.ops.depth import tree_depths
from depcnn_jax.ops.levels import by_level, put, take

_BLOCK = 64

Nodes = Float[Array, "nodes width"]
Gates = Float[Array, "nodes gates"]  # Input, output and update, before their activations.
Message = Float[Array, "nodes both"]  # The memory that a head keeps, beside the state.


def child_sum_states(
    word_gates: Gates,
    word_forget: Nodes,
    parents: Int[Array, " nodes"],
    children_kernel: Float[Array, "width gates"],
    forget_kernel: Float[Array, "width width"],
    height: int = 0,
) -> Nodes:
    """Returns each node's state `h`. The sums are over the children `k` of node `p`.

        i, o, u = word_gates[p] + sum(h[k]) @ children_kernel
        f[k] = sigmoid(word_forget[k] + h[k] @ forget_kernel)
        c[p] = sigmoid(i) * tanh(u) + sum(f[k] * c[k])
        h[p] = sigmoid(o) * tanh(c[p])

    `fold_trees` could do this, but its gradient must take each product again, and it cannot know
    that a leaf needs none with `children_kernel`. There is no forward mode. `height` is as in
    `by_level`.
    """
    heads = jnp.where(parents < 0, len(parents), parents)
    inner = jax.ops.segment_sum(jnp.ones_like(heads), heads, len(heads)) > 0
    kernels = children_kernel, forget_kernel
    return _states(
        height, word_gates, word_forget, kernels, heads, tree_depths.unchecked(parents), inner
    )


def _cell(gates: Gates, kept: Nodes) -> tuple[Nodes, Nodes]:
    input_gate, output_gate, update = jnp.hsplit(gates, 3)
    memory = jax.nn.sigmoid(input_gate) * jnp.tanh(update) + kept
    return memory, jax.nn.sigmoid(output_gate) * jnp.tanh(memory)


def _message(forget: Nodes, memory: Nodes, state: Nodes) -> Message:
    return jnp.hstack([jax.nn.sigmoid(forget) * memory, state])


def _forward(
    height: int,
    word_gates: Gates,
    word_forget: Nodes,
    kernels: tuple[Array, Array],
    heads: Array,
    depths: Array,
    inner: Array,
) -> tuple[Nodes, tuple]:
    """Takes every node for a leaf in one pass, and then walks up through those that are not."""
    children_kernel, forget_kernel = kernels

    def hand_up(nodes: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        *arrays, received = carry
        kept, below = jnp.hsplit(received[nodes], 2)
        gates = arrays[0][nodes] + below @ children_kernel
        memory, state = _cell(gates, kept)
        forget = word_forget[nodes] + state @ forget_kernel
        above = take(heads, nodes, len(heads))
        received = received.at[above].add(_message(forget, memory, state), mode="drop")
        computed = zip(arrays, (gates, forget, state), strict=True)
        return *(put(array, nodes, new) for array, new in computed), received

    memory, states = _cell(word_gates, jnp.zeros_like(word_forget))
    forget = word_forget + states @ forget_kernel
    messages = _message(forget, memory, states)
    received = jax.ops.segment_sum(messages, jnp.where(inner, -1, heads), len(heads))
    start = word_gates, forget, states, received
    gates, forget, states, received = by_level(-depths, inner, hand_up, start, _BLOCK, height)
    return states, (gates, forget, states, received, kernels, heads, depths, inner)


def _backward(height: int, saved: tuple, grads: Nodes) -> tuple:
    """Walks down for the gradient of what each node received. One pass then does the rest."""
    gates, forget, states, received, kernels, heads, depths, inner = saved
    children_kernel, forget_kernel = kernels
    kept, below = jnp.hsplit(received, 2)

    def pull_back(nodes: Array | slice, d_received: Message) -> tuple[Array, ...]:
        """Returns the gradients of some nodes' gates, kept memory and forget gate."""
        outputs, through_cell = jax.vjp(_cell, gates[nodes], kept[nodes])
        _, through_message = jax.vjp(_message, forget[nodes], *outputs)
        d_forget, d_memory, d_state = through_message(take(d_received, heads[nodes]))
        d_state += grads[nodes] + d_forget @ forget_kernel.T
        return *through_cell((d_memory, d_state)), d_forget

    def hand_down(nodes: Array, d_received: Message) -> Message:
        d_gates, d_kept, _ = pull_back(nodes, d_received)
        d_message = jnp.hstack([d_kept, d_gates @ children_kernel.T])
        return put(d_received, nodes, d_message)

    d_received = by_level(depths, inner, hand_down, jnp.zeros_like(received), _BLOCK, height)
    d_gates, _, d_forget = pull_back(slice(None), d_received)
    return d_gates, d_forget, (below.T @ d_gates, states.T @ d_forget), None, None, None


_states = jax.custom_vjp(lambda *inputs: _forward(*inputs)[0], nondiff_argnums=(0,))
_states.defvjp(_forward, _backward)
