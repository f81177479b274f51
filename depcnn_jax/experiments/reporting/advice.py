"""Which pretrained transformer to try, where a model does not beat the baseline."""

import re
from collections.abc import Iterable

MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# Most English texts have one of these. "Is", "of", "at" and "on" are words of other languages too.
_ENGLISH = re.compile(
    r"\b(the|and|with|that|this|you|your|my|it|can|not|what|how|why|when|where|who|which|from"
    r"|please|there|would|does|did|they|about|any|get|need)\b",
    re.IGNORECASE,
)


def is_mostly_english(texts: Iterable[str]) -> bool:
    """Errs towards no, as on bare keywords, since a multilingual model reads English too."""
    is_english = [bool(_ENGLISH.search(text)) for text in texts]
    return 2 * sum(is_english) > len(is_english)
