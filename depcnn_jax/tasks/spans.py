"""Classification of one marked span of a text, or of an ordered pair of them."""

import collections
from collections.abc import Sequence
from typing import Self

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.text.marks import count_spans, without_tags
from depcnn_jax.inputs.text.span_fields import as_marked, span_fields
from depcnn_jax.settings import BLEND, SVMS
from depcnn_jax.support.errors import located
from depcnn_jax.tasks.base import Result, register_task
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.trees.errors import UserError


@register_task("classify_spans")
class ClassifySpans(Classify):
    """Gives one class to what a text says of a span, or to how two spans are related.

    Attributes:
        spans: How many each text marks, as the training file has it.
        has_reversed: Whether any training row has its second span before its first.
    """

    spans: int = 1
    has_reversed: bool = True

    options = tuple(key for key in Classify.options if key != "data.phrases")
    learners = (*SVMS, "naive_bayes", BLEND)  # The others would not read the marks.

    @property
    def marked_spans(self) -> int:
        return self.spans

    @property
    def knows_either_order(self) -> bool:
        return self.has_reversed

    def warm_start(self, earlier: Self) -> Self:
        has_reversed = self.has_reversed or getattr(earlier, "has_reversed", False)
        return super().warm_start(earlier).replace(has_reversed=has_reversed)

    def record(self, example: Example, result: Result) -> Result:
        """Gives the text without tags, since the offsets of its spans count none."""
        if "span" not in result:  # A run scores its rows without `predict`, which names them.
            result = span_fields(as_marked(example.text), self.spans) | result
        record = super().record(example, result)
        return (
            record if "marks_error" in result else record | {"text": without_tags(record["text"])}
        )

    def infer_label_format(self, examples: Sequence[Example]) -> Self:
        counts = collections.Counter[int]()
        for example in examples:
            with located(example.where):
                counts[count_spans(example.text)] += 1
        [(spans, _)] = counts.most_common(1)
        if not spans:
            raise UserError(
                f"{examples[0].source} marks no spans; put each between <e1> and </e1>, or its "
                "words in a column that is named span"
            )
        marked = (as_marked(example.text).spans for example in examples)
        has_reversed = any(own != tuple(sorted(own)) for own in marked)
        return super().infer_label_format(examples).replace(spans=spans, has_reversed=has_reversed)
