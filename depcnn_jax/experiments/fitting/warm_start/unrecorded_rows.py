"""Keeps in training the rows that a model may have learnt, where it has no record of them."""

import dataclasses
import logging
from collections.abc import Sequence

from depcnn_jax.inference.model import Model
from depcnn_jax.inference.scrubbing import bigram_bags
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.parsers import Parser

log = logging.getLogger(__name__)


def with_possibly_learnt_rows_pinned(
    train: Sequence[Example], model: Model, parser: Parser
) -> Sequence[Example]:
    """Marks as `train_only` each row all of whose words and bigrams the model has.

    A blend has every bigram of the rows that it learnt, so a row with another is new to it. Such
    rows are the harder ones, which makes their score err on the low side.
    """
    bags = bigram_bags(model)
    if not bags or any(bag.is_full for bag in bags):
        log.warning(
            "The model of init_from, or an ancestor, has no record of the rows that it learnt; if "
            "this file has any of them, give rows that are new to it as data.dev and data.test"
        )
        return train
    parsed = parser.parse_groups([example.texts for example in train], cache=True)
    is_known = [
        any(all(map(bag.has_every_term, trees)) for bag in bags)
        for trees in model.preprocessor.read(parsed).trees
    ]
    log.info("Rows that init_from may have learnt, which stay in training: %d", sum(is_known))
    return [
        dataclasses.replace(example, train_only=True) if known else example
        for example, known in zip(train, is_known, strict=True)
    ]
