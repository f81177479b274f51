"""A trained network's parameters as the start of another's."""

import jax
import numpy as np
from flax import traverse_util

from depcnn_jax.experiments.fitting.fine_tuning import transformer_of
from depcnn_jax.inference.building import init_params
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.models.network import Network, Params
from depcnn_jax.trees.errors import UserError

_WORDS = ("embedding", "offsets")
_OUTPUT = ("head", "output")


def transferred(
    source: Params, network: Network, preprocessor: Preprocessor, keeps_head: bool, seed: int = 0
) -> Params:
    """Returns the network's parameters with the source's values. New words and classes go last."""
    fresh = init_params(network, preprocessor, jax.random.key(seed), transformer_of(source))
    params = traverse_util.flatten_dict(jax.device_get(fresh))
    trained = traverse_util.flatten_dict(jax.device_get(source))
    for path, array in params.items():
        # The query encoder starts as a copy of the other, unless it is kept along with the head.
        copies_encoder = path[0] == "query_encoder" and not (keeps_head and path in trained)
        old = trained.get(("encoder", *path[1:]) if copies_encoder else path)
        if (path[0] == "head" and not keeps_head) or (path == _WORDS and old is None):
            continue
        if old is not None and (path == _WORDS or path[:2] == _OUTPUT):
            padding = [(0, size - had) for size, had in zip(array.shape, old.shape, strict=True)]
            old = np.pad(old, padding) if path == _WORDS else np.pad(old, padding, "mean")
        if old is None or old.shape != array.shape:
            raise UserError(f"init_from has no {'/'.join(path)} of the shape {array.shape}")
        params[path] = old.astype(np.float32)
    return traverse_util.unflatten_dict(params)


def frozen_part(
    network: Network, preprocessor: Preprocessor, params: Params, whole: bool
) -> Params:
    """Returns all but the head, or unless `whole`, just what the encoder's pretraining freezes."""
    shapes = params
    if not whole:
        if (pretrainer := network.pretrainer()) is None:
            return {}
        shapes = jax.eval_shape(lambda: init_params(pretrainer, preprocessor, jax.random.key(0)))
    flat = traverse_util.flatten_dict(params)
    paths = traverse_util.flatten_dict(shapes)
    return traverse_util.unflatten_dict({path: flat[path] for path in paths if path[0] != "head"})
