"""Constituency trees in brackets, made binary."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree, child_sides, quote

# Not `\s`: a no-break space belongs to its word.
_PIECE = re.compile(r"\([ \t\r\n]*(?P<label>[^() \t\r\n]*)|\)|(?P<word>[^() \t\r\n]+)")
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_ESCAPES |= {"\\/": "/", "\\*": "*"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))


@dataclasses.dataclass
class _Bracket:
    label: str
    children: list[tuple[int, int]]  # Each child's first node and its top node.


def unescape(word: str) -> str:
    """Undoes the Penn Treebank's escapes, such as `-LRB-`."""
    return _ESCAPE.sub(lambda escape: _ESCAPES[escape[0]], word)


def read_brackets(string: str) -> Tree:
    """Reads one or more bracketed trees as a binary forest.

    A bracket with one child merges with it and keeps the outer label. One with more than two
    branches to the right, through nodes that have no label.

    >>> tree = read_brackets("(S (NP (N cats)) (V sleep) (. !))")
    >>> tree.words, tree.parents, tree.tags
    (('cats', '', 'sleep', '', '!'), (1, -1, 3, 1, 3), ('NP', 'S', 'V', '', '.'))
    """
    words: list[str] = []
    parents: dict[int, int] = {}
    tags: dict[int, str] = {}
    opened: list[_Bracket] = []
    tree_start = 0
    for piece in _PIECE.finditer(string):
        if piece["label"] is not None:
            opened.append(_Bracket(piece["label"], []))
        elif not opened:
            raise _error(string, "a word outside its brackets" if piece["word"] else "a ) too many")
        elif piece["word"]:
            if len(words) > tree_start:
                words.append("")  # Exactly one inner node lies between two neighbouring words.
            opened[-1].children.append((len(words), len(words)))
            words.append(unescape(piece["word"]))
        else:
            bracket = opened.pop()
            if not bracket.children:
                raise _error(string, "a bracket with no word")
            first, top = bracket.children.pop()
            for left_first, left_top in reversed(bracket.children):
                parents[left_top] = parents[top] = first - 1
                first, top = left_first, first - 1
            if bracket.label:
                tags[top] = bracket.label
            if opened:
                opened[-1].children.append((first, top))
            else:
                tree_start = len(words)
    if opened:
        raise _error(string, "a ( that is never closed")

    heads = [parents.get(node, -1) for node in range(len(words))]
    return Tree(
        words, heads, child_sides(heads), [tags.get(node, "") for node in range(len(words))]
    )


def spans(tree: Tree) -> Iterator[tuple[int, slice]]:
    """Yields each node, deepest first, with the stretch of nodes under it."""
    first, last = list(range(len(tree.words))), list(range(len(tree.words)))
    for node in sorted(range(len(tree.words)), key=lambda node: -tree.depths[node]):
        yield node, slice(first[node], last[node] + 1)
        if (head := tree.parents[node]) >= 0:
            first[head], last[head] = min(first[head], first[node]), max(last[head], last[node])


def word_spans(tree: Tree) -> list[tuple[int, int]]:
    """Returns the place of the first word under each node, and the place after the last.

    >>> word_spans(read_brackets("(S cats (VP sleep !))"))
    [(0, 1), (0, 3), (1, 2), (1, 3), (2, 3)]
    """
    before = [*itertools.accumulate(map(bool, tree.words), initial=0)]
    return [(before[span.start], before[span.stop]) for _, span in sorted(spans(tree))]


def subtree(tree: Tree, span: slice) -> Tree:
    """Cuts out one of the stretches that `spans` gives."""
    parents = [h - span.start if span.start <= h < span.stop else -1 for h in tree.parents[span]]
    features = {name: values[span] for name, values in tree.features.items()}
    return Tree(tree.words[span], parents, tree.relations[span], tree.tags[span], "", features)


def _error(string: str, fault: str) -> UserError:
    return UserError(
        f"the bracketed sentence {quote(string.strip())} has {fault}; "
        "write it like (S (NP cats) (VP sleep)), with -LRB- and -RRB- for brackets in words"
    )
