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

# Fewer rows than both, such as a few whose tags were swapped by mistake, do not teach an order.
_ROWS_OF_AN_ORDER, _SHARE_OF_AN_ORDER = 50, 0.05


@register_task("classify_spans")
class ClassifySpans(Classify):
    """Gives one class to what a text says of a span, or to how two spans are related.

    Attributes:
        spans: How many each text marks, as the training file has it.
        has_in_order: Whether it has learnt enough rows with the first span before the second.
        has_reversed: Likewise with the second before the first.
    """

    spans: int = 1
    has_in_order: bool = True
    has_reversed: bool = True

    options = tuple(key for key in Classify.options if key != "data.phrases")
    learners = (*SVMS, "naive_bayes", BLEND)  # The others would not read the marks.

    @property
    def marked_spans(self) -> int:
        return self.spans

    @property
    def span_order(self) -> int:
        return self.has_in_order - self.has_reversed

    def warm_start(self, earlier: Self) -> Self:
        names = ("has_in_order", "has_reversed")
        known = {name: getattr(self, name) or getattr(earlier, name, False) for name in names}
        return super().warm_start(earlier).replace(**known)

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
        orders = collections.Counter(as_marked(example.text).order for example in examples)
        least = min(_ROWS_OF_AN_ORDER, _SHARE_OF_AN_ORDER * len(examples))
        known = {"has_in_order": orders[1] >= least, "has_reversed": orders[-1] >= least}
        return super().infer_label_format(examples).replace(spans=spans, **known)
