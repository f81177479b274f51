"""A word's character n-grams."""

import functools
import operator
from collections.abc import Callable, Sequence

_WIDTHS = (2, 3, 4, 5)


def character_ngrams(word: str) -> Sequence[str]:
    return _ngram_cutter(len(word) + 2)(f" {word} ") if word else ()


@functools.lru_cache(maxsize=64)
def _ngram_cutter(length: int) -> Callable[[str], Sequence[str]]:
    cuts = (slice(n, n + k) for k in _WIDTHS for n in range(length - k + 1))
    return operator.itemgetter(*cuts)
