"""Turns spans that a record gives by their words, or by their offsets, into tags in its text."""

import functools
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeGuard

from depcnn_jax.inputs.text.alignment import Span
from depcnn_jax.inputs.text.marks import BadlyMarked, Marked, with_inert_tags, without_tags
from depcnn_jax.inputs.text.normalize import Cleanup
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import quote

_SUFFIXES = ("", "2")
SPAN_COLUMNS = tuple(name + n for n in _SUFFIXES for name in ("span", "ordinal", "start", "end"))

# A column with gaps is saved as 4.0, but 4.000 may be four thousand.
_NUMBER = re.compile(r"\d{1,9}([.,]\d{1,2}|([.,]\d+)?e\+?\d{1,2})?", re.IGNORECASE)
_NO_NUMBER = ("", "na", "n/a", "nan", "null", "none")
# These scripts put no space between words, or none before a particle.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_LOOSEST = Cleanup(plain_spelling=True, lowercase=True)


class _Cells(NamedTuple):
    """What a record says of one span. `suffix` ends the names of its columns."""

    suffix: str
    words: str
    ordinal: int | None
    offsets: Span | None


def tagged_text(text: str, cells: Mapping[str, str], may_be_escaped: bool = False) -> str:
    """Returns a text with tags where its `SPAN_COLUMNS` put them, or else as `BadlyMarked`.

    Args:
        may_be_escaped: Whether its file may have had an apostrophe before it.

    >>> tagged_text("Soup, soup and more soup", {"span": "soup", "ordinal": "1", "span2": "more"})
    'Soup, soup and <e2>more</e2> <e1>soup</e1>'
    """
    if not text.strip():
        return text
    try:
        given = [each for suffix in _SUFFIXES if (each := _cells(cells, suffix))]
        if not given or _has_the_same_tags(text, given):
            return text
        if given[0].suffix:
            raise UserError("the row gives a second span and no first; fill span, or start and end")
        spans = tuple(_locate(text, each, may_be_escaped) for each in given)
        tagged = Marked(with_inert_tags(text), spans).tagged
        Marked.from_tags(tagged)
    except UserError as error:
        return BadlyMarked.of(text, str(error))
    return tagged


def from_record(record: Mapping[str, Any]) -> str:
    """Does what `tagged_text` does for a dict, where None and NaN are empty cells."""
    values = {name: record.get(name) for name in SPAN_COLUMNS}
    cells = {
        name: str(value)
        for name, value in values.items()
        if isinstance(value, str) or str(value) not in ("None", "nan", "<NA>")
    }
    return tagged_text(record["text"], cells)


def is_record(value: object) -> TypeGuard[Mapping[str, Any]]:
    """Tells a dict of a text and its span columns from any other value, such as a tree's dict."""
    if not isinstance(value, Mapping) or "words" in value:
        return False
    return isinstance(value.get("text"), str) and any(name in value for name in SPAN_COLUMNS)


def _cells(cells: Mapping[str, str], suffix: str) -> _Cells | None:
    def number(name: str) -> int | None:
        if (cell := cells.get(name + suffix, "").strip()).lower() in _NO_NUMBER:
            return None
        if not _NUMBER.fullmatch(cell) or (value := float(cell.replace(",", "."))) % 1:
            raise UserError(
                f"{name}{suffix} is {quote(cell)}; make it a whole number from 0, or rename that "
                "column if it marks no span"
            )
        return int(value)

    words, start, end = cells.get(f"span{suffix}", "").strip(), number("start"), number("end")
    if start is not None and end is not None:
        return _Cells(suffix, words, None, (start, end))
    if (start, end) != (None, None):
        raise UserError(f"the row has only one of start{suffix} and end{suffix}; give both")
    return _Cells(suffix, words, number("ordinal"), None) if words else None


def _has_the_same_tags(text: str, given: list[_Cells]) -> bool:
    """Tells whether the text marks these spans itself. Tags that mark nothing are only text."""
    try:
        plain, spans = Marked.from_tags(text)
    except UserError:
        return False
    for cells in given if spans else ():
        number = _SUFFIXES.index(cells.suffix)
        span = spans[number] if number < len(spans) else (0, 0)
        words = _LOOSEST(plain[slice(*span)])
        agrees = _LOOSEST(cells.words) in ("", words)
        if cells.offsets:  # Results count them without the tags, and a user may count with them.
            agrees &= cells.offsets == span or (
                _LOOSEST(without_tags(text[slice(*cells.offsets)])) == words
            )
        elif cells.ordinal is not None:
            agrees &= _occurrences(plain, cells.words)[cells.ordinal :][:1] == [span]
        if not agrees:
            raise UserError(
                f"the tags and the columns disagree on span {number + 1}; mark it in only one way"
            )
    return bool(spans)


def _locate(text: str, cells: _Cells, may_be_escaped: bool) -> Span:
    suffix, words, ordinal, offsets = cells
    if offsets:
        return _at_offsets(text, offsets, cells, may_be_escaped)
    found = _occurrences(text, words)
    if not found:
        raise UserError(
            f"the text does not have {quote(words)} as whole words; spell span{suffix} as it does"
        )
    if ordinal is None and len(found) > 1:
        raise UserError(
            f"the text has {quote(words)} {len(found)} times; say which in the column "
            f"ordinal{suffix}, from 0"
        )
    if (ordinal or 0) >= len(found):
        raise UserError(
            f"ordinal{suffix} is {ordinal}, and the last {quote(words)} of the text is number "
            f"{len(found) - 1}; count from 0"
        )
    return found[ordinal or 0]


def _at_offsets(text: str, offsets: Span, cells: _Cells, may_be_escaped: bool) -> Span:
    def fits(start: int, end: int) -> bool:
        found = text[start:end]
        if not 0 <= start < end <= len(text):
            return False
        if cells.words:
            return _LOOSEST(found) == _LOOSEST(cells.words)
        return found == found.strip() and _is_edge(text, start) and _is_edge(text, end)

    (start, end), suffix = offsets, cells.suffix
    # Offsets count an apostrophe that their author typed, and not one that a command has added.
    if may_be_escaped and not fits(start, end) and fits(start - 1, end - 1):
        return start - 1, end - 1
    given, remedy = f"start{suffix} and end{suffix}", "count characters from 0, without the end"
    if not start < end <= len(text):
        raise UserError(f"{given} are {start} and {end}, of {len(text)} characters; {remedy}")
    if cells.words and not fits(start, end):
        raise UserError(
            f"{given} give {quote(text[start:end])}, and span{suffix} is {quote(cells.words)}; "
            + remedy
        )
    return offsets


def _occurrences(text: str, words: str) -> list[Span]:
    """Finds whole words in any spelling, and in another case only if none has the same."""
    found: list[Span] = []
    for cleanup in (Cleanup(plain_spelling=True), _LOOSEST):
        letters = [_plain(character, cleanup) for character in text]
        places = [place for place, spelt in enumerate(letters) for _ in spelt]
        parts = "".join(_plain(character, cleanup) for character in words).split()
        if not parts:
            break
        pattern = " +".join(map(re.escape, parts))
        for match in re.finditer(f"(?=({pattern}))", "".join(letters)):
            start, end = places[match.start(1)], places[match.end(1) - 1] + 1
            is_whole = places[match.end(1) : match.end(1) + 1] != [end - 1]
            is_free = not found or start >= found[-1][1]
            if is_whole and is_free and _is_edge(text, start) and _is_edge(text, end):
                found.append((start, end))
        if found:
            break
    return found


@functools.lru_cache(maxsize=20_000)
def _plain(character: str, cleanup: Cleanup) -> str:
    """The bars keep a space from being trimmed."""
    return unicodedata.normalize("NFD", cleanup(f"|{character}|"))[1:-1]


def _is_edge(text: str, place: int) -> bool:
    """Tells whether a word may start or end before the character at a place."""
    return not (0 < place < len(text) and _joins(text[place - 1]) and _joins(text[place]))


def _joins(character: str) -> bool:
    is_letter = unicodedata.category(character)[0] in "LMN" or character == "\u00ad"
    return is_letter and not unicodedata.name(character, "").startswith((*_UNSPACED, "VARIATION"))
