"""TREC's configs with changes that might close the gap to the papers.

    depcnn --config=tools/gaps.py:RECIPE+CHANGE+CHANGE

Each stops early on dev, with no cap that it reaches, unless it is refitted.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from depcnn_jax import Batch, DepCNN, load_config, pooled_dependency_conv, register_encoder

CHANGES: dict[str, dict[str, Any]] = {
    "strong": {"parser": "spacy:en_core_web_trf"},
    "left": {"model.encoder": "left_padded"},
    # With a dev file, no row is held out. This one is of training rows, so a late epoch is kept.
    "refit": {"data.dev": "runs/sets/trec_few.conllu", "train.goal": "likelihood"},
    "distilled": {
        "data.train": "runs/sets/trec_distilled.conllu",
        "data.dev": "runs/sets/trec_dev.conllu",
        "train.patience": 5,  # Its epochs are more than twice as long.
    },
}
REFIT_EPOCHS = {"depcnn": 25, "dtbcnn": 18}  # About where dev was best.


@register_encoder("left_padded")
class LeftPadded(DepCNN):
    """Puts as many zero vectors before each text as the widest window can start with."""

    def __call__(
        self, rows: Float[Array, "distinct dim"], batch: Batch, train: bool = False
    ) -> Float[Array, "texts features"]:
        (rows, index, weights, segments), kernel, bias = self._operands(rows, batch, train)
        gap = max(self.windows) - 1
        room = len(index) + gap * batch.texts
        places = jnp.where(segments >= 0, jnp.arange(len(index)) + gap * (segments + 1), room)
        spread = (jnp.zeros(room, a.dtype).at[places].set(a, mode="drop") for a in (index, weights))
        owners = (jnp.arange(room)[:, None] >= jnp.cumsum(batch.lengths + gap)[None]).sum(1)
        words = rows, *spread, jnp.where(owners < batch.texts, owners, -1)
        return nn.relu(pooled_dependency_conv(*words, kernel, bias, batch.texts, self.windows))


def get_config(recipe: str = "depcnn") -> ConfigDict:
    name, *changes = recipe.split("+")
    config = load_config(f"trec:{name}")
    config.parser = config.vectors = "spacy:en_core_web_lg"
    config.train.update(epochs=REFIT_EPOCHS[name] if "refit" in changes else 200, patience=8)
    for change in changes:
        config.update_from_flattened_dict(CHANGES[change])
    return config
