"""Classification of ordered pairs, as in entailment."""

from depcnn_jax.settings import BLEND, PAIR_BASELINES
from depcnn_jax.tasks.base import register_task
from depcnn_jax.tasks.classify import Classify


@register_task("pair_classify")
class PairClassify(Classify):
    """Gives a pair one class, which may depend on the order of its texts."""

    roles = ("text1", "text2")
    options = tuple(key for key in Classify.options if key != "data.phrases")
    baselines = (*PAIR_BASELINES, BLEND)
    use = "classifies pairs of texts, with `predict`"
    suggestions = (
        "{depcnn} predict {model} --input=PAIRS.csv  # with the columns text1 and text2",
    )
