"""A tree's running text, and where each word lies in that."""

import bisect
from collections.abc import Sequence

from depcnn_jax.inputs.text.patterns import WORD_CHARACTER, Pattern
from depcnn_jax.support.json_text import repair
from depcnn_jax.trees.tree import Tree

Span = tuple[int, int]  # Of characters.

# The spaces that a treebank's tokens have and running text has not.
_NO_SPACE = Pattern(
    r"""(?x)
      \ (?= [.,;:!?%)\]}]+ (?:\ |\z) | (?i: n['\u2019]t | ['\u2019](?:s|m|d|re|ve|ll) ) (?:\ |\z) )
    | (?<= [(\[{$] ) (?<! [^\x20]. ) \x20
    | (?<= [\p{Han}\p{Hiragana}\p{Katakana}] ) \ (?= [\p{Han}\p{Hiragana}\p{Katakana}] )
    """
)
_TYPED_WORD = Pattern(rf"{WORD_CHARACTER}+|\S")
_LOOK_AHEAD = 3  # A parser spells out few typed words as more.


def node_spans(tree: Tree, text: str) -> list[Span]:
    """Returns where each node's word lies in the tree's text. An inner node's span is empty."""
    by_word = iter(spans_in(text, tree.tokens))
    return [next(by_word) if word else (0, 0) for word in tree.words]


def joined(words: Sequence[str]) -> str:
    return _NO_SPACE.removed_from(repair(" ".join(words)))


def spans_in(text: str, words: Sequence[str]) -> list[Span]:
    """Finds each word in turn, in any case. One that was respelt gets the typed word in its place.

    Words that a parser has made of one typed word all get its span.

    >>> spans_in("Du caffé noir", ["de", "le", "café", "noir"])
    [(0, 2), (0, 2), (3, 8), (9, 13)]
    """
    folded, words = _folded(text), list(map(_folded, words))
    spans: list[Span] = []
    end, is_respelt, typed_words = 0, False, None
    for number, word in enumerate(words):
        start = end + (folded[end : end + 1] == " ")
        if folded.startswith(word, start):
            end, is_respelt = start + len(word), False
            spans.append((start, end))
            continue
        typed_words = typed_words or _TYPED_WORD.spans(folded)
        first = bisect.bisect_right(typed_words, start, key=lambda span: span[1])
        ahead = [(max(a, start), b) for a, b in typed_words[first : first + _LOOK_AHEAD]]
        later = words[number + 1 : number + 1 + _LOOK_AHEAD]
        if is_respelt and _belongs_to_a_later_word(folded, ahead, later):
            start = spans[-1][0]
        elif ahead and ahead[0][0] == start:
            end, is_respelt = ahead[0][1], True
        else:
            start = spans[-1][0] if spans else end
        spans.append((start, end))
    return spans


def _belongs_to_a_later_word(text: str, typed: Sequence[Span], later: Sequence[str]) -> bool:
    """Tells whether, if this word took the next typed one, the words after it would be too late."""
    for typed_before, (place, _) in enumerate(typed):
        for words_before, word in enumerate(later, 1):
            if text.startswith(word, place):
                return typed_before < words_before
    return False


def _folded(string: str) -> str:
    """Lower-cases a string, and keeps its length."""
    return string.lower() if string.isascii() else "".join(c.lower()[0] for c in string)
