"""Trees made from other trees: binary ones, and controls with some of the syntax taken out."""

import hashlib
import itertools

import numpy as np

from depcnn_jax.trees.tree import Tree, child_sides, forest

CONTROLS = ("parsed", "chain", "random", "shuffled_relations")


def binarized(tree: Tree) -> Tree:
    """Brackets each head with its right dependents and then its left ones, the nearest first.

    Closing punctuation joins last, as in treebanks. The brackets have no labels.

    >>> cat = Tree(["the", "cat", "sat", "down"], [1, 2, -1, 2])
    >>> binarized(cat).parents  # ((the cat) (sat down))
    (1, 3, 1, -1, 5, 3, 5)
    """
    words = range(len(tree.words))
    sentences = itertools.groupby(words, lambda word: _ancestor(tree, word, 1))
    return forest(_sentence(tree, list(sentence)) for _, sentence in sentences)


def controlled(tree: Tree, control: str, seed: int) -> Tree:
    """Keeps a dependency tree's words and tags, and replaces the rest as `control` says.

    `chain` hangs each word from the one before. `random` takes the words in a random order, and
    hangs each from any earlier one. Neither has relations, which would tell what the parser saw.
    `shuffled_relations` keeps the heads, and shuffles the relations among the same edges.
    """
    size = len(tree.words)
    if control == "parsed":
        return tree
    if control == "chain":
        return tree.replace(parents=range(-1, size - 1), relations=())

    # From a hash, so that a text has one tree in training, in testing and in a saved model.
    noise = hashlib.shake_128(" ".join([str(seed), *tree.words]).encode()).digest(8 * size)
    keys, picks = np.frombuffer(noise, "<u4").reshape(2, size)
    order = np.argsort(keys, kind="stable")
    if control == "random":
        parents = np.full(size, -1)
        parents[order[1:]] = order[picks[1:] % np.arange(1, size)]
        return tree.replace(parents=parents.tolist(), relations=())
    shuffled = (tree.relations[node] for node in order if tree.parents[node] >= 0)
    edges = zip(tree.parents, tree.relations, strict=True)
    relations = [relation if head < 0 else next(shuffled) for head, relation in edges]
    return tree.replace(relations=relations)


def _sentence(tree: Tree, words: list[int]) -> Tree:
    size = 2 * len(words) - 1  # Word i is node 2i, and an inner node lies between each two.
    parents = [-1] * size
    waiting = [(0, len(words), -1)]  # Spans of words, each with the node that it hangs from.
    while waiting:
        start, end, above = waiting.pop()
        if end - start == 1:
            parents[2 * start] = above
            continue
        cut = start + _cut(tree, words[start:end])
        parents[2 * cut - 1] = above
        waiting += [(start, cut, 2 * cut - 1), (cut, end, 2 * cut - 1)]
    sides = child_sides(parents)
    return Tree(["" if n % 2 else tree.words[words[n // 2]] for n in range(size)], parents, sides)


def _cut(tree: Tree, words: list[int]) -> int:
    """Returns how many of a phrase's words go to the left: its outermost dependent is cut off."""
    head = min(words, key=tree.depths.__getitem__)
    if tree.tags[words[-1]] == "PUNCT" and tree.parents[words[-1]] == head:
        return len(words) - 1
    branches = (_ancestor(tree, word, tree.depths[head] + 1) for word in words)
    runs = [len([*run]) for _, run in itertools.groupby(branches)]
    return runs[0] if head != words[0] else len(words) - runs[-1]


def _ancestor(tree: Tree, node: int, depth: int) -> int:
    while tree.depths[node] > depth:
        node = tree.parents[node]
    return node
