"""Classification of one marked span of a text, or of an ordered pair of them."""

import collections
from collections.abc import Sequence
from typing import Self

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.text.marks import count_spans
from depcnn_jax.support.errors import located
from depcnn_jax.tasks.base import register_task
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.trees.errors import UserError


@register_task("classify_spans")
class ClassifySpans(Classify):
    """Gives one class to what a text says of a span, or to how two spans are related.

    Attributes:
        spans: How many each text marks, as the training file has it.
    """

    spans: int = 1

    options = tuple(key for key in Classify.options if key != "data.phrases")
    learners = tuple(name for name in Classify.learners if name != "svm_questions")

    @property
    def marked_spans(self) -> int:
        return self.spans

    def infer_label_format(self, examples: Sequence[Example]) -> Self:
        counts = collections.Counter[int]()
        for example in examples:
            with located(example.where):
                counts[count_spans(example.text)] += 1
        [(spans, _)] = counts.most_common(1)
        if not spans:
            raise UserError(f"{examples[0].source} marks no spans; put each between <e1> and </e1>")
        return super().infer_label_format(examples).replace(spans=spans)
