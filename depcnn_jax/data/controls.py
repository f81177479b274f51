"""Trees with some of their syntax taken out, which show how much a model gains from it."""

import hashlib

import numpy as np

from depcnn_jax.text.tree import Tree

CONTROLS = ("parsed", "chain", "random", "shuffled_relations")


def controlled(tree: Tree, control: str, seed: int) -> Tree:
    """Keeps a dependency tree's words and tags, and replaces the rest as `control` says.

    `chain` hangs each word from the one before. `random` takes the words in a random order, and
    hangs each from any earlier one. Neither has relations, which would tell what the parser saw.
    `shuffled_relations` keeps the heads, and deals the relations out anew among the same edges.
    """
    size = len(tree.words)
    if control == "parsed":
        return tree
    if control == "chain":
        return Tree(tree.words, range(-1, size - 1), tags=tree.tags)

    # From a hash, so that a text has one tree in training, in testing and in a saved model.
    noise = hashlib.shake_128(" ".join([str(seed), *tree.words]).encode()).digest(8 * size)
    keys, picks = np.frombuffer(noise, "<u4").reshape(2, size)
    order = np.argsort(keys, kind="stable")
    if control == "random":
        parents = np.full(size, -1)
        parents[order[1:]] = order[picks[1:] % np.arange(1, size)]
        return Tree(tree.words, parents.tolist(), tags=tree.tags)
    dealt = (tree.relations[node] for node in order if tree.parents[node] >= 0)
    edges = zip(tree.parents, tree.relations, strict=True)
    relations = [own if head < 0 else next(dealt) for head, own in edges]
    return Tree(tree.words, tree.parents, relations, tree.tags)
