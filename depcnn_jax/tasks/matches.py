"""What duplicate detection and ranking share: a pair either matches or does not."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from depcnn_jax.settings import BASELINES
from depcnn_jax.tasks.base import Logits
from depcnn_jax.tasks.softmax import SoftmaxTask

_LABELS = {"0": "0", "false": "0", "no": "0", "1": "1", "true": "1", "yes": "1"}
_NUMBER_FORMAT = re.compile(r"(?<=^[01])([.,]0+)?(e\+0+)?$")  # As in 1.00, 1,0 and 1E+00.


class MatchTask(SoftmaxTask):
    """Has the classes `0` and `1`. A pair's `score` is the probability of `1`."""

    options = (*SoftmaxTask.options, "data.random_negatives")
    baselines = BASELINES
    # Released commands and stored workdirs ask for `soft_match` by this name.
    recipe_aliases: ClassVar[Mapping[str, str]] = {"best": "soft_match"}

    def read_label(self, label: str) -> str:
        if known := _LABELS.get(_NUMBER_FORMAT.sub("", label.casefold())):
            return known
        raise ValueError("label pairs with 1 or 0, true or false, or yes or no")

    def decode(self, logits: Logits) -> dict[str, Any]:
        return super().decode(logits) | {"score": self.probabilities(logits)[:, 1]}

    def chance_columns(self) -> dict[str, str]:
        return {"score": "1"}
