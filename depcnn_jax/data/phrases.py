"""Labelled phrases as training examples."""

import dataclasses
from collections.abc import Sequence

from depcnn_jax.data.labels import class_ids
from depcnn_jax.errors import UserError
from depcnn_jax.text.brackets import spans, subtree
from depcnn_jax.text.example import Example
from depcnn_jax.text.tree import Tree


def with_phrases(sentences: Sequence[Example], classes: Sequence[str]) -> list[Example]:
    """Adds every distinct phrase whose bracket is labelled with a class.

    A phrase keeps its subtree; a parser other than `given` parses its words alone.
    """
    seen = {s.text.tokens for s in sentences if isinstance(s.text, Tree)}
    phrases = []
    for sentence in sentences:
        tree = sentence.text
        if not isinstance(tree, Tree) or not tree.is_a("constituency"):
            continue
        labels = class_ids(tree.tags, classes)
        for node, span in spans(tree):
            if labels[node] >= 0 and (words := tuple(filter(None, tree.words[span]))) not in seen:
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
