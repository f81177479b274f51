"""From logits to results. This half of each task needs only NumPy, so an export ships it."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from depcnn_jax.inputs.labels import class_ids
from depcnn_jax.trees.errors import UserError

LARGEST_NUMBER = 1e30

Logits = Float[np.ndarray, "examples outputs"]  # A row is NaN if one of its texts has no words.
Result = dict[str, Any]  # What `predict` gives for one example.


class Decoder:
    """What prediction needs of a `Task`.

    Attributes:
        name: The value of the config key `task`, which `register_task` sets.
        roles: What each text of an example is called, as a column and in results.
    """

    name: ClassVar[str] = ""
    roles: ClassVar[tuple[str, ...]] = ("text",)

    @property
    def marked_spans(self) -> int:
        """The number of marked spans in each text."""
        return 0

    @property
    def span_order(self) -> int:
        """1 if it has learnt only pairs with e1 before e2, -1 if only the reverse, or else 0."""
        return 0

    @classmethod
    def is_for_pairs(cls) -> bool:
        return len(cls.roles) == 2

    @property
    def outputs(self) -> int:
        """The number of logits for each example."""
        return 1

    def decode(self, logits: Logits) -> Mapping[str, Any]:
        """Returns a list or an array for `prediction`, and for any other field of a result."""
        raise NotImplementedError

    def confidence(self, logits: Logits) -> Float[np.ndarray, " examples"] | None:
        """Returns the probability that each prediction is right, if the task can tell."""
        return None

    @property
    def has_confidence(self) -> bool:
        return type(self).confidence is not Decoder.confidence

    @property
    def has_probabilities(self) -> bool:
        """Whether its results have `probabilities` by class or label."""
        return False

    def results(self, logits: Logits) -> list[Result]:
        """Returns a result for each example. Where a text is empty, every field is None."""
        is_empty = np.isnan(logits).any(1)
        filled = finite(logits)
        columns = {name: plain(values) for name, values in self.decode(filled).items()}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return [
            dict.fromkeys(row) if empty else row for row, empty in zip(rows, is_empty, strict=True)
        ]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ProbabilityDecoder(Decoder):
    """Has a logit for each name.

    Attributes:
        classes: The names, in the order of the logits.
        temperature: What the logits are divided by, as chosen on dev.
        exact_labels: Whether labels that differ only in case, or as 1 and 1.0 do, stay apart.
    """

    classes: tuple[str, ...] = ()
    temperature: float = 1.0
    exact_labels: bool = False

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def has_probabilities(self) -> bool:
        return True

    def class_ids(self, labels: Iterable[str]) -> list[int]:
        """Numbers labels by the `classes`, with -1 for any other."""
        return class_ids(labels, self.classes, self.exact_labels)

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


class ClassDecoder(ProbabilityDecoder):
    """Gives the likeliest class of a softmax."""

    def link(self, logits: Logits) -> Float[np.ndarray, "examples classes"]:
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def decode(self, logits: Logits) -> dict[str, Any]:
        rows = self.probabilities(logits)
        names = np.array(self.classes, object)
        return {"prediction": names[rows.argmax(1)], "probabilities": self.by_name(rows)}

    def confidence(self, logits: Logits) -> Float[np.ndarray, " examples"]:
        return finite(self.probabilities(logits).max(1))


class MatchDecoder(ClassDecoder):
    """Has the classes `0` and `1`. A pair's `score` is the probability of `1`."""

    def decode(self, logits: Logits) -> dict[str, Any]:
        return super().decode(logits) | {"score": self.probabilities(logits)[:, 1]}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SetDecoder(ProbabilityDecoder):
    """Has a sigmoid for each label.

    Attributes:
        thresholds: The least probability at which each label is given, as chosen on dev.
        excerpt_size: The clauses and the words of the excerpts in which a long text is also read.
    """

    thresholds: tuple[float, ...] = ()
    excerpt_size: tuple[int, int] | None = None

    def link(self, logits: Logits) -> Float[np.ndarray, "examples labels"]:
        return 1 / (1 + np.exp(np.minimum(-logits, 700)))  # Past that, it overflows.

    def decode(self, logits: Logits) -> dict[str, Any]:
        rows = self.probabilities(logits)
        names = np.array(self.classes, object)
        sets = np.fromiter(
            (sorted(names[predicted]) for predicted in rows >= self.thresholds), object
        )
        return {"prediction": sets, "probabilities": self.by_name(rows)}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class NumberDecoder(Decoder):
    """Undoes the standardisation of a number, and its logarithm if it has one.

    Attributes:
        log_unit: The size below which a log scale turns linear, or 0 for a linear scale.
        mean: With `scale`, standardises the `transformed` training labels.
        limits: The least and the greatest training or dev label, which predictions stay within.
    """

    log_unit: float = 0.0
    mean: float = 0.0
    scale: float = 1.0
    limits: tuple[float, float] = (-LARGEST_NUMBER, LARGEST_NUMBER)

    def transformed(self, numbers: Any) -> Float[np.ndarray, "*shape"]:
        """Puts labels or predictions on the scale on which they are learnt and scored.

        Well above the unit, arcsinh is the logarithm plus a constant. Unlike that, it takes 0 too.
        """
        numbers = np.asarray(numbers, float)
        return np.arcsinh(numbers / self.log_unit) if self.log_unit else numbers

    def predictions(self, logits: Logits) -> Float[np.ndarray, " examples"]:
        # Six digits keep what float32 knows, without the noise of its conversion.
        numbers = self.mean + self.scale * np.nan_to_num(logits[:, 0]).astype(float)
        if self.log_unit:
            numbers = self.log_unit * np.sinh(numbers.clip(*self.transformed(self.limits)))
            return np.clip([float(f"{number:.6g}") for number in numbers], *self.limits)
        return np.clip(numbers.round(6 - int(np.floor(np.log10(self.scale)))), *self.limits)

    @property
    def usual_label(self) -> float:
        """The mean of the training labels, taken on their scale."""
        return float(self.log_unit * np.sinh(self.mean)) if self.log_unit else self.mean

    def decode(self, logits: Logits) -> dict[str, Any]:
        return {"prediction": self.predictions(logits)}


def finite(values: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Does what `np.nan_to_num` does, several times as quickly if nothing is replaced."""
    return values if np.isfinite(values).all() else np.nan_to_num(values)


def plain(value: Any) -> Any:
    """Returns a value as JSON would give it back, with lists for tuples and arrays."""
    if isinstance(value, str):
        return value
    if hasattr(value, "tolist"):
        return value.tolist()
    return json.loads(json.dumps(value, default=listed))


def listed(array: Any) -> Any:
    if not hasattr(array, "tolist"):
        raise UserError(
            f"a task gives a {type(array).__name__}, which JSON cannot hold; use a list"
        )
    return array.tolist()
