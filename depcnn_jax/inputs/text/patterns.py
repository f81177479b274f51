"""Regular expressions with Unicode's properties, which Python's own lack.

They run in the engine of `tokenizers`, Oniguruma, so that prediction needs no other library.
"""

from tokenizers import Regex, normalizers, pre_tokenizers

WORD_CHARACTER = r"[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}]"  # Unicode's \w.


class Pattern:
    r"""A pattern in Ruby's syntax.

    >>> Pattern(r"\p{Han}|\d+").findall("a 12 中文")
    ['12', '中', '文']
    """

    def __init__(self, pattern: str) -> None:
        self._splitter = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
        self._remover = normalizers.Replace(Regex(pattern), "")

    def findall(self, string: str) -> list[str]:
        return [match for match, _ in self._splitter.pre_tokenize_str(string)]

    def spans(self, string: str) -> list[tuple[int, int]]:
        return [span for _, span in self._splitter.pre_tokenize_str(string)]

    def removed_from(self, string: str) -> str:
        return self._remover.normalize_str(string)
