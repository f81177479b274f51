"""What tasks share whose results have a probability for each class or label."""

from collections.abc import Sequence
from typing import ClassVar, Self

from depcnn_jax.inputs.labels import MAX_CLASSES, class_ids, class_names, warn_of_rare_classes
from depcnn_jax.settings import RunSettings
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.decoding import ProbabilityDecoder
from depcnn_jax.trees.errors import UserError

_CHOSEN_ON_DEV = ("temperature", "threshold", "thresholds")


class ProbabilityTask(Task, ProbabilityDecoder):
    """Learns the names of its classes or labels from the training rows."""

    options: ClassVar[tuple[str, ...]] = ("data.exact_labels",)

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        return cls(exact_labels=settings.data.exact_labels)

    def names_of(self, labels: Sequence[str], source: str) -> list[str]:
        """Returns the classes that a file's labels make."""
        if classes := class_names(labels, source, self.exact_labels):
            warn_of_rare_classes(class_ids(labels, classes, self.exact_labels), classes)
        return classes

    def warm_start(self, earlier: Self) -> Self:
        """Keeps the earlier classes and calibration, and puts any new classes after them."""
        earlier_ids = class_ids(self.classes, earlier.classes, self.exact_labels)
        pairs = zip(self.classes, earlier_ids, strict=True)
        classes = [*earlier.classes, *(name for name, known in pairs if known < 0)]
        if len(classes) > MAX_CLASSES:
            raise UserError(f"with those of init_from, there are over {MAX_CLASSES:,} classes")
        chosen = {key: value for key, value in earlier.to_dict().items() if key in _CHOSEN_ON_DEV}
        return self.replace(classes=classes, **chosen)

    def spelt_as_classes(self, labels: Sequence[str]) -> list[str]:
        pairs = zip(labels, self.class_ids(labels), strict=True)
        return [self.classes[known] if known >= 0 else label for label, known in pairs]
