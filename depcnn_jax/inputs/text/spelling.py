"""How much a string looks like a word, judged by the pieces of a subword tokenizer."""

import collections
import functools
import math
from typing import Any

_START = "▁"  # The tokenizer's mark of a word's start.
_ORDER = 4
_PRIOR_COUNT = 10  # The weight of the shorter context's estimate.
_LETTERS = 100


class Spelling:
    """Two measures that need no word list, from a tokenizer that has seen many languages."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def pieces(self, word: str) -> int:
        """Returns how few pieces spell a lower-cased word, as it is or as a name."""
        tokenize = self._tokenizer.model.tokenize
        return min(len(tokenize(_START + form)) for form in (word, word.capitalize()))

    def surprisal(self, word: str) -> float:
        """Returns -log p of a lower-cased word, under an interpolated 4-gram model of letters."""
        ngrams, contexts = self._counts
        marked, total = _START + word, 0.0
        for place, letter in enumerate(word, 1):
            probability = 1 / _LETTERS
            for length in range(min(_ORDER, place + 1)):
                context = marked[place - length : place]
                count = ngrams.get(context + letter, 0) + _PRIOR_COUNT * probability
                probability = count / (contexts.get(context, 0) + _PRIOR_COUNT)
            total -= math.log(probability)
        return total

    @functools.cached_property
    def _counts(self) -> tuple[dict[str, int], dict[str, int]]:
        """Counts each n-gram in the pieces, and how often some letter follows each context."""
        pieces = {p.lower() for p in self._tokenizer.get_vocab() if p.lstrip(_START).isalpha()}
        windows = collections.Counter(p[n : n + _ORDER] for p in pieces for n in range(len(p)))
        ngrams: dict[str, int] = collections.defaultdict(int)
        contexts: dict[str, int] = collections.defaultdict(int)
        for window, count in windows.items():
            for length in range(len(window)):
                ngrams[window[: length + 1]] += count
                contexts[window[:length]] += count
        return ngrams, contexts
