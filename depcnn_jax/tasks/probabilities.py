"""What tasks share whose results have a probability for each class or label."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from depcnn_jax.data.labels import MAX_CLASSES, class_ids, class_names, warn_of_rare_classes
from depcnn_jax.errors import UserError
from depcnn_jax.evaluation.evidence import Evidence
from depcnn_jax.tasks.base import Logits, Result, Task

_CHOSEN_ON_DEV = ("temperature", "threshold", "thresholds")


class ProbabilityTask(Task):
    """Has a logit for each name.

    Attributes:
        classes: The names, in the order of the logits.
        temperature: What the logits are divided by, as chosen on dev.
    """

    classes: tuple[str, ...] = ()
    temperature: float = 1.0

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def has_probabilities(self) -> bool:
        return True

    def names_of(self, labels: Sequence[str], source: str) -> list[str]:
        """Returns the classes that a file's labels make."""
        if classes := class_names(labels, source):
            warn_of_rare_classes(labels, classes)
        return classes

    def continued(self, earlier: Self) -> Self:
        """Keeps the earlier classes and calibration, and puts any new classes after them."""
        pairs = zip(self.classes, class_ids(self.classes, earlier.classes), strict=True)
        classes = [*earlier.classes, *(name for name, known in pairs if known < 0)]
        if len(classes) > MAX_CLASSES:
            raise UserError(f"with those of init_from, there are over {MAX_CLASSES:,} classes")
        chosen = {key: value for key, value in earlier.to_dict().items() if key in _CHOSEN_ON_DEV}
        return self.replace(classes=classes, **chosen)

    def spelt_as_classes(self, labels: Sequence[str]) -> list[str]:
        pairs = zip(labels, class_ids(labels, self.classes), strict=True)
        return [self.classes[known] if known >= 0 else label for label, known in pairs]

    def link(self, logits: Logits) -> Float[np.ndarray, "examples classes"]:
        """Turns calibrated logits into probabilities."""
        raise NotImplementedError

    def probabilities(self, logits: Logits) -> Float[np.ndarray, "examples classes"]:
        # Eight places keep what float32 knows, without the noise of its conversion. Scores are
        # taken after this, so that they follow from the written predictions, ties included.
        return self.link((logits / self.temperature).astype(float)).round(8)

    def by_name(self, rows: Float[np.ndarray, "examples classes"]) -> np.ndarray:
        """Returns a dict for each row. In an array, they take no trip through JSON."""
        return np.array([dict(zip(self.classes, r, strict=True)) for r in rows.tolist()], object)

    def cells(self, result: Result) -> dict[str, Any]:
        chances = result["probabilities"] or {}
        numbers = {"confidence": max(chances.values(), default=None)} if self.has_confidence else {}
        numbers |= {column: chances.get(name) for column, name in self.chance_columns().items()}
        shown = {column: None if n is None else f"{n:.8f}" for column, n in numbers.items()}
        return {"prediction": result["prediction"], **shown}

    def row_scores(self, evidence: Evidence) -> tuple[str, Sequence[float]]:
        return "accuracy", evidence.right.tolist()

    def chance_columns(self) -> dict[str, str]:
        """Returns the class whose probability each further column of a CSV file holds."""
        return {f"probability_{name}": name for name in self.classes}
