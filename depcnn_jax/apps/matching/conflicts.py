"""Small differences that change what a text says: a negation, a number, or who does what."""

import difflib
import functools
import itertools
import unicodedata
from collections.abc import Iterator, Set

from depcnn_jax.apps.matching import function_words
from depcnn_jax.apps.matching.wording import (
    Words,
    ends_clause,
    is_ideograph,
    is_long_code,
    is_negation,
)

_LINKS = (
    function_words.SYMMETRIC_LINKS | function_words.REVERSING_LINKS | function_words.DIRECTED_LINKS
)
_LOOSE = 3  # The most words by which two wordings of one link differ.


def differ_in_negation(first: Words, second: Words, content: Set[str]) -> bool:
    """Tells whether only one text is negated, or two of the same words are negated differently.

    Args:
        content: Holds those of the texts' words that are not function words.
    """
    only_first, only_second = set(first).difference(second), set(second).difference(first)
    affixed = _affixed(only_first, only_second), _affixed(only_second, only_first)
    negations = _negations(first, only_first), _negations(second, only_second)
    are_negated = [bool(places or words) for places, words in zip(negations, affixed, strict=True)]
    if not all(are_negated):
        return any(are_negated)
    negated = _negated(first, negations[0], content), _negated(second, negations[1], content)
    changed = [word for word in (only_first | only_second) & content if not is_negation(word)]
    if not changed:
        return negated[0] != negated[1]
    # One word may change its form or gain an affix, as a further negation comes with it.
    sizes = {len(words) + len(more) for words, more in zip(negated, affixed, strict=True)}
    return len(changed) <= 2 and len(sizes) > 1


def _negations(words: Words, unshared: Set[str]) -> set[int]:
    """Returns the places of the words that negate something."""
    places = set()
    for place in itertools.compress(range(len(words)), map(is_negation, words)):
        before, after = (words[n] if 0 <= n < len(words) else "." for n in (place - 1, place + 1))
        if is_ideograph(words[place]):
            # It may be part of a word that the other text lacks, or ask whether: 是不是, 有没有.
            is_in_word = place + 1 < len(words) and unshared >= set(words[place + 1 : place + 3])
            negates = not (is_in_word or after in words[max(place - 2, 0) : place])
        else:
            negates = not (before in function_words.ALTERNATIVES and ends_clause(after))
        if negates:
            places.add(place)
    return places


def _affixed(words: Set[str], stems: Set[str]) -> set[str]:
    """Returns the words that are one of the stems with a negative affix."""
    return {word for word in words if not stems.isdisjoint(_positives(word))}


@functools.lru_cache(maxsize=100_000)
def _positives(word: str) -> Words:
    stems = [word.removeprefix(prefix) for prefix in function_words.NEGATIVE_PREFIXES]
    stems += [word.removesuffix(suffix) for suffix in function_words.NEGATIVE_SUFFIXES]
    stems = [stem for stem in stems if 3 <= len(stem) < len(word)]
    # Some stems take an affix either way: "disable" and "enable", "useless" and "useful".
    return tuple(form for stem in stems for form in (stem, f"en{stem}", f"{stem}ful"))


def _negated(words: Words, negations: Set[int], content: Set[str]) -> set[str]:
    """Returns the first content word after each negation, and "" for one that has none."""
    negated, is_waiting = set(), False
    for place, word in enumerate(words):
        if place in negations:
            is_waiting = True
        elif is_waiting and word in content:
            negated.add(word)
            is_waiting = False
    return negated | {""} if is_waiting else negated


def differ_in_numbers(first: Words, second: Words, content: Set[str]) -> bool:
    """Tells whether each text has a short number, unit or letter in place of the other's."""
    numbers = [set(filter(None, map(_number, words))) for words in (first, second)]
    if numbers[0] - numbers[1] and numbers[1] - numbers[0]:
        return True
    if numbers[0] and len(first) == len(second):  # The same numbers may have changed places.
        changed = [(_number(a), _number(b)) for a, b in zip(first, second, strict=True) if a != b]
        if changed and all(a and b and a != b for a, b in changed):
            return True
    places = [
        set(_places_of_codes(words, set(others), content))
        for words, others in ((first, second), (second, first))
    ]
    return not places[0].isdisjoint(places[1])


@functools.lru_cache(maxsize=100_000)
def _number(word: str) -> str:
    if word[-1].isdecimal() and not is_long_code(word):
        return word.replace(",", ".")
    return function_words.NUMERALS.get(word, "")


def _places_of_codes(
    words: Words, shared: Set[str], content: Set[str]
) -> Iterator[tuple[str, str]]:
    """Yields the neighbour of each unshared letter or unit: "plan B", "E 12", "5 mg", "$ 5"."""
    for before, after in itertools.pairwise(words):
        if len(after) <= 3 and after not in shared:
            is_unit = before[-1].isdecimal() and after.isalpha()
            if is_unit or _is_symbol(after):
                yield before, ""
        if after[-1].isdecimal() and before not in shared:
            is_prefix = len(before) <= 2 and before.isascii() and before in content
            if is_prefix or _is_symbol(before):
                yield "", after


def _is_symbol(word: str) -> bool:
    return len(word) == 1 and ("a" <= word <= "z" or unicodedata.category(word) == "Sc")


def disorder(first: Words, second: Words, content: Set[str]) -> float:
    """Returns how far the shared content words have moved: 0 if not at all, and less than 1."""
    places = _shared_places(first, second, content)
    order = sorted(range(len(places)), key=lambda n: places[n][1])
    return 2 * sum(abs(n - rank) for rank, n in enumerate(order)) / (len(order) ** 2 + 1)


def swap_roles(first: Words, second: Words, content: Set[str]) -> bool:
    """Tells whether two phrases have changed places around what links them."""
    if _swap_affixes(first, second):
        return True
    first, second = tuple(map(_singular, first)), tuple(map(_singular, second))
    shared = _shared_places(first, second, set(first))
    if all(a < b for (_, a), (_, b) in itertools.pairwise(shared)):  # Nothing has moved.
        return False
    content = set(map(_singular, content))
    for places in ([pair for pair in shared if first[pair[0]] in content], shared):
        for links in _links_of_exchanges(first, second, places):
            if _are_one_directed_link(*links, content):
                return True
    return False


@functools.lru_cache(maxsize=100_000)
def _singular(word: str) -> str:
    """A noun often changes its number with its role: "grams in an ounce", "ounces in a gram"."""
    is_plural = word[-1] == "s" and len(word) > 3 and word not in _LINKS
    return word[:-1] if is_plural else word


def _are_one_directed_link(first: Words, second: Words, content: Set[str]) -> bool:
    if _is_symmetric(first) or _is_symmetric(second):
        return False
    shared, unshared = set(first) & set(second), set(first) ^ set(second)
    if len(unshared) > _LOOSE or unshared & function_words.REVERSING_LINKS:
        return False
    if not any(map(function_words.DIRECTED_LINKS.isdisjoint, (first, second))):
        return True
    return bool(shared) and content.isdisjoint(unshared)


def _is_symmetric(link: Words) -> bool:
    return any(word in function_words.SYMMETRIC_LINKS or ends_clause(word) for word in link)


def _shared_places(first: Words, second: Words, anchors: Set[str]) -> list[tuple[int, int]]:
    """Returns where each shared anchor first stands in either text, in the order of the first."""
    shared = anchors & set(first).intersection(second)
    if len(shared) < 2:
        return []
    places = [
        dict(zip(reversed(words), reversed(range(len(words))), strict=True))
        for words in (first, second)
    ]
    return sorted((places[0][word], places[1][word]) for word in shared)


def _links_of_exchanges(
    first: Words, second: Words, places: list[tuple[int, int]]
) -> Iterator[tuple[Words, Words]]:
    """Yields what stands between two phrases, in either text, wherever they have changed places.

    A phrase is a run of anchors that both texts have in one order. One may stay between the two.
    """
    ranks = {place: rank for rank, place in enumerate(sorted(place for _, place in places))}
    steps = itertools.groupby(enumerate(places), lambda item: ranks[item[1][1]] - item[0])
    phrases = [[place for _, place in run] for _, run in steps]

    def is_exchanged(left: list[tuple[int, int]], right: list[tuple[int, int]]) -> bool:
        return ranks[right[-1][1]] + 1 == ranks[left[0][1]]

    exchanged = [is_exchanged(left, right) for left, right in itertools.pairwise(phrases)]
    start = 0
    for is_reversed, run in itertools.groupby(exchanged):
        end = start + len(list(run))
        if is_reversed:
            left, right = phrases[start], phrases[end]
            yield first[left[-1][0] + 1 : right[0][0]], second[right[-1][1] + 1 : left[0][1]]
        start = end


def _swap_affixes(first: Words, second: Words) -> bool:
    """Tells whether just two words differ, by changing places and taking each other's affixes."""
    if len(first) != len(second):
        return False
    changed = [pair for pair in zip(first, second, strict=True) if pair[0] != pair[1]]
    if len(changed) != 2:
        return False
    (left, new_left), (right, new_right) = changed
    if left == new_right and right == new_left:
        return False
    return _share_stem(left, new_right) and _share_stem(right, new_left)


def _share_stem(first: str, second: str) -> bool:
    first, second = sorted([first[:40], second[:40]])
    shared = difflib.SequenceMatcher(None, first, second).find_longest_match().size
    return shared >= max(2, min(len(first), len(second)) / 2)
