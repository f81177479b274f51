"""The sizes and switches in which the families of transformer encoder differ."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from depcnn_jax.trees.errors import UserError

# By the names that checkpoints use. The default of `jax.nn.gelu` is the approximation.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
    "identity": lambda x: x,
}
POOLINGS = ("mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens")


class Unsupported(UserError):
    """A checkpoint is whole, and not of a kind that these modules can compute.

    Attributes:
        remedy: What the user can do, if that is not just to name a model of another kind.
    """

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.remedy = remedy


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Describes an encoder. The defaults are BERT's.

    Attributes:
        dim: The width of a piece's state.
        feed_forward: The width inside each layer's feed-forward network.
        window: The most pieces in one sequence, special ones included.
        token_types: The number of type embeddings, which tell the two texts of a pair apart.
        norm_epsilon: What layer normalisation adds to the variance.
        pre_norm: Whether a block normalises its input, as in ModernBERT, and not its output.
        gated: Whether the feed-forward network is a gated linear unit.
        unbiased: Which of `attention`, `feed_forward`, `norm` and `projection` have no biases.
        relative_buckets: How many distances have an attention bias of their own, as in MPNet.
        rotary_bases: Each layer's base for rotary positions, which replace position embeddings.
        local_reach: How far each layer attends to either side, with 0 for no limit.
        pooling: One of `POOLINGS`, which makes one vector of a text's states.
        projections: The width and activation of each dense layer after pooling.
        projection_norm: Whether layer normalisation follows those.
        labels: The classes of a sequence classifier, whose own head those layers belong to. A
            cross-encoder has one, and most models have none.
    """

    dim: int
    layers: int
    heads: int
    feed_forward: int
    window: int
    activation: str = "gelu"
    token_types: int = 0
    norm_epsilon: float = 1e-12
    pre_norm: bool = False
    gated: bool = False
    unbiased: tuple[str, ...] = ()
    relative_buckets: int = 0
    rotary_bases: tuple[float, ...] = ()
    local_reach: tuple[int, ...] = ()
    pooling: str = "mean"
    projections: tuple[tuple[int, str], ...] = ()
    projection_norm: bool = False
    labels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in (self.activation, *(activation for _, activation in self.projections)):
            if name not in ACTIVATIONS:
                raise Unsupported(f"has the activation {name}")
        if self.pooling not in POOLINGS:
            raise Unsupported(f"has the pooling {self.pooling}")

    @property
    def pooled_dim(self) -> int:
        return self.projections[-1][0] if self.projections else self.dim

    @property
    def layer_weights(self) -> int:
        """The size of all the layers' matrices, each of which every piece is multiplied by."""
        return self.layers * self.dim * (4 * self.dim + (2 + self.gated) * self.feed_forward)

    def activation_bytes(self, pieces: int, window: int) -> int:
        """Estimates what a float32 backward pass keeps of so many pieces, in rows of `window`."""
        per_layer = 14 * self.dim + 3 * self.feed_forward + 2 * self.heads * window
        return 4 * pieces * self.layers * per_layer
