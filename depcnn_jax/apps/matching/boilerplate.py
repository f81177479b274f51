"""What is left of two texts without the greeting, signature, form or markup that both have."""

import collections
import itertools
from collections.abc import Collection, Iterable

from depcnn_jax.apps.matching.function_words import COURTESIES, FIRST_PERSON, SIGN_OFFS
from depcnn_jax.apps.matching.wording import Words, clauses, ends_clause, is_negation, is_unspaced

_RUN = 7  # Words. A script with no spaces needs twice as many of its pieces.
_MESSAGE = 3  # Fewer words in place of others are part of the sentence around them.
_SIGNATURE = 12  # Words and marks.


def without_shared_clauses(first: Words, second: Words, content: set[str]) -> tuple[Words, Words]:
    """Takes out the clauses that both texts have, and those that are no message.

    If that leaves little, what they share was the message. The texts stay as they are if they share
    no clause, other than marks, or if they share a question of the writer's own.
    """
    sides = clauses(first), clauses(second)
    shared = set(sides[0]).intersection(sides[1])
    if all(ends_clause(clause[0]) for clause in shared) or _ask_the_same(first, second, content):
        return first, second
    fillers = {clause for side in sides for clause in side if _is_filler(clause, content)}
    rests = [_without(_unsigned(side, fillers), shared | fillers) for side in sides]
    return rests[0], rests[1]


def _ask_the_same(first: Words, second: Words, content: set[str]) -> bool:
    """Tells whether the texts share a question that has a topic, and an "I" or a "my"."""
    if "?" not in first or "?" not in second:
        return False
    questions = [
        {clause for clause, after in itertools.pairwise(clauses(words)) if after == ("?",)}
        for words in (first, second)
    ]
    return any(
        len(content.intersection(question) - COURTESIES) >= 2 and FIRST_PERSON & set(question)
        for question in questions[0] & questions[1]
    )


def _is_filler(clause: Words, content: set[str]) -> bool:
    """Tells "good morning" and "what should I do" from a clause that has a topic."""
    return content.intersection(clause) <= COURTESIES and not any(map(is_negation, clause))


def _unsigned(its_clauses: list[Words], fillers: set[Words]) -> list[Words]:
    """Cuts off a signature: a few words with no "I" or "my", after the message and a sign-off."""
    for place, clause in reversed(list(enumerate(its_clauses))):
        if clause in fillers and not SIGN_OFFS.isdisjoint(clause):
            tail = list(itertools.chain(*its_clauses[place + 1 :]))
            is_signature = len(tail) <= _SIGNATURE and FIRST_PERSON.isdisjoint(tail)
            follows_a_message = not fillers.issuperset(its_clauses[:place])
            return its_clauses[:place] if is_signature and follows_a_message else its_clauses
    return its_clauses


def without_shared_runs(first: Words, second: Words, content: set[str]) -> tuple[Words, Words]:
    """Takes out long runs of words, for boilerplate that no punctuation sets off."""
    if len(set(first).intersection(second)) < _RUN:
        return first, second
    width = _RUN * (2 if _lacks_spaces(first) and _lacks_spaces(second) else 1)
    runs = _runs(first, width), _runs(second, width)
    shared = set(runs[0]).intersection(runs[1])
    if not shared or _ask_the_same(first, second, content):
        return first, second

    def rest(words: Words, its_runs: list[Words]) -> Words:
        is_kept = [True] * len(words)
        for start, run in enumerate(its_runs):
            if run in shared:
                is_kept[start : start + width] = [False] * width
        return tuple(itertools.compress(words, is_kept))

    rests = rest(first, runs[0]), rest(second, runs[1])
    most_words = max(len(words) - sum(map(ends_clause, words)) for words in rests)
    is_sentence = most_words < _MESSAGE and len(shared) <= 2 * width
    return (first, second) if is_sentence else rests


def common_clauses(texts: Iterable[Words], least: int) -> set[Words]:
    """Returns the clauses that at least so many of the texts have, other than marks."""
    counts = collections.Counter(clause for words in texts for clause in set(clauses(words)))
    return {clause for clause, n in counts.items() if n >= least and not ends_clause(clause[0])}


def without_clauses(words: Words, unwanted: Collection[Words]) -> Words:
    its_clauses = clauses(words)
    is_wrapped = any(clause in unwanted for clause in its_clauses)
    return _without(its_clauses, unwanted) if is_wrapped else words


def _without(its_clauses: list[Words], unwanted: Collection[Words]) -> Words:
    """Each clause that stays keeps the mark after it."""
    words: list[str] = []
    is_open = False
    for clause in its_clauses:
        is_mark = ends_clause(clause[0])
        is_kept = is_open if is_mark else clause not in unwanted
        if is_kept:
            words += clause
        is_open = is_kept and not is_mark
    return tuple(words)


def _lacks_spaces(words: Words) -> bool:
    return 2 * sum(map(is_unspaced, words)) > len(words)


def _runs(words: Words, width: int) -> list[Words]:
    return list(zip(*(words[start:] for start in range(width)), strict=False))
