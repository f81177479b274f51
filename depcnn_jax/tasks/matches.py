"""What duplicate detection and ranking share: a pair either matches or does not."""

from collections.abc import Mapping
from typing import Any, ClassVar

from depcnn_jax.files.label_columns import as_switch
from depcnn_jax.settings import PAIR_BASELINES
from depcnn_jax.tasks.base import Logits
from depcnn_jax.tasks.softmax import SoftmaxTask


class MatchTask(SoftmaxTask):
    """Has the classes `0` and `1`. A pair's `score` is the probability of `1`."""

    options = (*SoftmaxTask.options, "data.random_negatives")
    baselines: ClassVar[tuple[str, ...]] = PAIR_BASELINES
    # Released commands and stored workdirs ask for `soft_match` by this name.
    recipe_aliases: ClassVar[Mapping[str, str]] = {"best": "soft_match"}

    def read_label(self, label: str) -> str:
        if (is_match := as_switch(label)) is None:
            raise ValueError(
                "label pairs with 1 or 0, true or false, or yes or no, or train with "
                "--config=pair_classify for other classes, or --config=pair_regress for numbers"
            )
        return "01"[is_match]

    def decode(self, logits: Logits) -> dict[str, Any]:
        return super().decode(logits) | {"score": self.probabilities(logits)[:, 1]}

    def chance_columns(self) -> dict[str, str]:
        return {"score": "1"}
