"""Further training examples, made from the given ones: phrases, and random negative pairs."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from depcnn_jax.inputs.example import Example, folded
from depcnn_jax.inputs.labels import class_ids
from depcnn_jax.inputs.splits import link_texts
from depcnn_jax.inputs.text.brackets import spans, subtree
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree


def with_phrases(
    sentences: Sequence[Example], classes: Sequence[str], exact_labels: bool = False
) -> list[Example]:
    """Adds every distinct phrase whose bracket is labelled with a class.

    A phrase keeps its subtree; a parser other than `given` parses its words alone.
    """
    seen = {s.text.tokens for s in sentences if isinstance(s.text, Tree)}
    phrases = []
    for sentence in sentences:
        tree = sentence.text
        if not isinstance(tree, Tree) or not tree.is_a("constituency"):
            continue
        labels = class_ids(tree.tags, classes, exact_labels)
        for node, span in spans(tree):
            if labels[node] < 0:
                continue
            words = tuple(filter(None, tree.words[span]))
            if words not in seen:
                seen.add(words)
                phrase = subtree(tree, span)
                phrases.append(
                    dataclasses.replace(sentence, texts=(phrase,), label=tree.tags[node])
                )
    if not phrases:
        raise UserError(
            f"{sentences[0].source} gives no labelled phrases, which come only from a .trees file "
            "whose inner brackets carry classes; use one, or set data.phrases to false"
        )
    return [*sentences, *phrases]


def with_random_negatives(pairs: Sequence[Example], rate: float, seed: int) -> list[Example]:
    """Adds about `rate` pairs with the label 0 for each given one, from texts drawn at random.

    People label pairs that look alike, so a model that saw only those can give any score to two
    texts that have nothing in common. Texts that a chain of labels 1 joins are never paired.
    """
    groups = link_texts(
        [tuple(map(folded, pair.texts)) for pair in pairs], [pair.label == "1" for pair in pairs]
    )
    draws = np.random.default_rng(seed).integers(len(pairs), size=(round(rate * len(pairs)), 2))
    unrelated = draws[groups[draws[:, 0], 0] != groups[draws[:, 1], 1]]
    negatives = (
        dataclasses.replace(pairs[a], texts=(pairs[a].texts[0], pairs[b].texts[1]), label="0")
        for a, b in unrelated.tolist()
    )
    return [*pairs, *negatives]
