"""Trees made from other trees: binary ones, shorter ones, and controls with less syntax."""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

from depcnn_jax.inputs.text.alignment import node_spans
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import SPAN_FEATURES, Tree, child_sides, forest, quote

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


def around_spans(tree: Tree, max_words: int) -> Tree:
    """Cuts a dependency tree to its marked spans and the words that lie nearest to them.

    Spans that are far apart lose the middle of what is between them. A word whose head is cut
    becomes a root.

    >>> marks = {"span1": [0, 1, 0, 0, 0, 0, 0], "span2": [0, 0, 0, 0, 0, 0, 1]}
    >>> around_spans(Tree("abcdefg", range(-1, 6), features=marks), 5).words
    ('a', 'b', 'c', 'f', 'g')
    """
    if len(tree.words) <= max_words:
        return tree
    marks = (np.flatnonzero(tree.features.get(name, ())) for name in SPAN_FEATURES)
    marked = np.unique(np.concatenate(list(marks)))
    if len(marked) > max_words:
        raise UserError(
            f"the spans of {quote(' '.join(tree.words))} have {len(marked)} words, and "
            f"model.max_length is {max_words}; mark fewer, or train with a greater one"
        )
    nodes = np.arange(len(tree.words))
    ends = np.concatenate([[-np.inf], marked, [np.inf]])
    after = np.searchsorted(ends, nodes)
    gaps = np.minimum(ends[after] - nodes, nodes - ends[after - 1])
    return _only(tree, np.sort(np.argsort(gaps, kind="stable")[:max_words]).tolist())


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


def _only(tree: Tree, nodes: list[int]) -> Tree:
    """Keeps some nodes of a dependency tree, with their stretches of its text."""

    def kept(values: Sequence) -> list:
        return [values[node] for node in nodes]

    places = {node: place for place, node in enumerate(nodes)}
    text = ""
    if tree.text:
        spans = node_spans(tree, tree.text)
        starts = [spans[node][0] for node in nodes if node - 1 not in places]
        ends = [spans[node][1] for node in nodes if node + 1 not in places]
        text = " ".join(tree.text[start:end] for start, end in zip(starts, ends, strict=True))
    parents = [places.get(head, -1) for head in kept(tree.parents)]
    features = {name: kept(values) for name, values in tree.features.items()}
    return Tree(kept(tree.words), parents, kept(tree.relations), kept(tree.tags), text, features)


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

    def at_leaves(values: Sequence, inner: object) -> list:
        return [inner if node % 2 else values[words[node // 2]] for node in range(size)]

    features = {name: at_leaves(values, 0) for name, values in tree.features.items()}
    return Tree(at_leaves(tree.words, ""), parents, child_sides(parents), features=features)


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
