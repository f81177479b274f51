"""Reads a string that is very likely a typo as the training word that was meant."""

import functools
from collections.abc import Iterator, Sequence

from depcnn_jax.inputs.embedders.subword import SubwordEmbedder
from depcnn_jax.inputs.text.spelling import Spelling
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.support.terms import remembering
from depcnn_jax.trees.tree import Tree

_SHORTEST, _LONGEST = 6, 30
# The evidence that each kind of typo needs. Names often differ by a doubled letter.
_SWAPPED, _DOUBLED = 15.0, 23.0

Examples = Sequence[Sequence[Tree]]


class TypoCorrector:
    """Undoes two swapped letters or a doubled one, in a word that training and the vectors lack.

    Any other letter that is missing, added or changed is left alone. That too often gives another
    word (spending and sending, shopping and shipping), which nothing in the spelling tells apart.
    """

    def __init__(self, vocabulary: Vocabulary, spelling: Spelling | None = None) -> None:
        self._vocabulary, self._given_spelling = vocabulary, spelling
        self._meant = remembering(self._find_meant, 16_000)

    def __reduce__(self) -> tuple:
        return TypoCorrector, (self._vocabulary, self._given_spelling)

    def correct(self, examples: Examples) -> tuple[Examples, Sequence[dict[str, str]]]:
        """Returns the examples as they are read, and if any has a typo, each one's corrections."""
        typed = set().union(*[tree.words for trees in examples for tree in trees])
        meant = {word: self._meant(word) or word for word in filter(self._meant, typed)}
        if not meant:
            return examples, ()

        def corrected(tree: Tree) -> Tree:
            if meant.keys().isdisjoint(tree.words):
                return tree
            words = [meant.get(word, word) for word in tree.words]
            return tree.replace(words=words)

        corrections = [
            {word: meant[word] for tree in trees for word in tree.words if word in meant}
            for trees in examples
        ]
        read = zip(examples, corrections, strict=True)
        return [tuple(map(corrected, t)) if has_typos else t for t, has_typos in read], corrections

    def _find_meant(self, typed: str) -> str | None:
        word, has = typed.lower(), self._vocabulary.has
        if not (_SHORTEST <= len(word) <= _LONGEST and word.isalpha()) or has(typed) or has(word):
            return None
        has_whole = self._vocabulary.embedder.has_whole
        if has_whole(word) or has_whole(word.capitalize()):
            return None
        candidates = [(other, needed) for other, needed in _unslipped(word) if has(other)]
        if not candidates or self._spelling.pieces(word) == 1:
            return None
        margin, best = max((self._evidence(word, c) - needed, c) for c, needed in candidates)
        return best if margin > 0 else None

    def _evidence(self, typed: str, candidate: str) -> float:
        """Weighs, in nats, that a string is a typo for the candidate, and no word of its own.

        It helps if the string is long, since short words have many neighbours, and if the candidate
        is an everyday word, of few pieces. The weights come from a logistic regression of
        made-up typos against real words of six languages and names.
        """
        spelling = self._spelling
        oddness = spelling.surprisal(typed) - spelling.surprisal(candidate)
        pieces = 1.7 * spelling.pieces(typed) - 4.8 * spelling.pieces(candidate)
        return oddness + pieces + 1.3 * min(len(candidate), 10)

    @functools.cached_property
    def _spelling(self) -> Spelling:
        if self._given_spelling:
            return self._given_spelling
        embedder = self._vocabulary.embedder
        subword = embedder if isinstance(embedder, SubwordEmbedder) else SubwordEmbedder.installed()
        return Spelling(subword.tokenizer)


def _unslipped(word: str) -> Iterator[tuple[str, float]]:
    """Yields each string that one typo turns into the word, with the evidence that it needs.

    Words often differ at their ends (Christian and Christina), so the end letters stay in place.
    """
    for place in range(1, len(word) - 2):
        before, first, second, after = word[:place], word[place], word[place + 1], word[place + 2 :]
        if first == second:
            yield before + first + after, _DOUBLED
        else:
            yield before + second + first + after, _SWAPPED
