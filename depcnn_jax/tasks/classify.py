"""Classification of single texts."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from depcnn_jax.data.labels import class_ids
from depcnn_jax.errors import UserError
from depcnn_jax.evaluation.metrics import ClassScorer
from depcnn_jax.settings import BLEND, RunSettings
from depcnn_jax.tasks.base import register_task
from depcnn_jax.tasks.softmax import SoftmaxTask
from depcnn_jax.text.example import Example


@register_task("classify")
class Classify(SoftmaxTask):
    """Gives each text one class.

    Attributes:
        negative: With `positive`, the classes that make up a derived two-class score.
    """

    negative: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()

    goals = ("accuracy", "f1", "likelihood")
    options = (*SoftmaxTask.options, "data.phrases", "data.negative", "data.positive")
    baselines: ClassVar[tuple[str, ...]] = (*SoftmaxTask.baselines, "svm_questions", BLEND)
    use = "classifies single texts, with `predict` or as the --classifier of `answer`"
    suggestions: ClassVar[tuple[str, ...]] = (
        "echo 'Where do otters sleep?' | {depcnn} predict {model} --input=-",
        "echo 'Where do otters sleep?' | {depcnn} explain {model} --input=- --output=why.html",
        "{depcnn} --config=classify --config.data.train=YOUR.csv",
        "{depcnn} --help",
    )

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        negative, positive = settings.data.negative, settings.data.positive
        are_names = all(isinstance(name, str) for name in (*negative, *positive))
        if bool(negative) != bool(positive) or not are_names:
            raise UserError(
                """give both data.negative and data.positive, as "('0','1')", or neither"""
            )
        if set(negative) & set(positive):
            raise UserError("data.negative and data.positive share a class; put it on one side")
        return super().from_settings(settings).replace(negative=negative, positive=positive)

    def survey(self, examples: Sequence[Example]) -> Self:
        surveyed = super().survey(examples)
        if -1 in class_ids([*self.negative, *self.positive], surveyed.classes):
            raise UserError(
                f"data.negative and data.positive must name classes of {examples[0].source}, which "
                f"has {', '.join(surveyed.classes[:20])}; set both to '()' for no two-class score"
            )
        return surveyed

    def scorer(self) -> ClassScorer:
        return ClassScorer(self.classes, self.negative, self.positive)

    def summary(self, metrics: Mapping[str, Any]) -> list[str]:
        line = "{min_confidence:>16}  {coverage:8.1%}  {accuracy:8.1%}"
        header = "--min_confidence  answered  accuracy on test"
        return ["", header, *map(line.format_map, metrics["coverage"])]
