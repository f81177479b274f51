"""Binary constituency trees from dependency trees, for parsers that give no others."""

import itertools

from depcnn_jax.text.tree import Tree, forest


def binarized(tree: Tree) -> Tree:
    """Brackets each head with its right dependents and then its left ones, the nearest first.

    Closing punctuation joins last, as in treebanks. The brackets have no labels.

    >>> cat = Tree(["the", "cat", "sat", "down"], [1, 2, -1, 2])
    >>> binarized(cat).parents  # ((the cat) (sat down))
    (1, 3, 1, -1, 5, 3, 5)
    """
    words = range(len(tree.words))
    sentences = itertools.groupby(words, lambda word: _ancestor(tree, word, 1))
    return forest(_sentence(tree, [*own]) for _, own in sentences)


def _sentence(tree: Tree, words: list[int]) -> Tree:
    size = 2 * len(words) - 1  # Word i is node 2i, and an inner node lies between each two.
    parents, waiting = [-1] * size, [(0, len(words), -1)]
    while waiting:
        start, end, above = waiting.pop()
        if end - start == 1:
            parents[2 * start] = above
            continue
        cut = start + _cut(tree, words[start:end])
        parents[2 * cut - 1] = above
        waiting += [(start, cut, 2 * cut - 1), (cut, end, 2 * cut - 1)]
    sides = [
        "" if head < 0 else ("left", "right")[node > head] for node, head in enumerate(parents)
    ]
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
