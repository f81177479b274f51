"""Turns input rows into the marked texts that a span model reads, and the fields that name them.

A row that marks its own spans gives one. With a list of terms, it gives one for each occurrence, or
for each ordered pair of them in a sentence. A row with nothing to read gives one with a reason.
"""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from depcnn_jax.inference.spans.terms import Terms
from depcnn_jax.inputs.parsers.base import Parser
from depcnn_jax.inputs.text.alignment import Span
from depcnn_jax.inputs.text.excerpts import stretch
from depcnn_jax.inputs.text.marks import Marked, has_marks, with_inert_tags, without_tags
from depcnn_jax.inputs.text.span_fields import as_marked, span_features, span_fields, word_offsets
from depcnn_jax.tasks.decoding import Result
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, Tree, as_string

# With these limits, the work on a text grows in step with its length however many terms it has.
CONTEXT = 1000  # Characters. A longer text is read by the sentence, and a longer sentence in part.
MAX_PARTNERS = 20  # The later occurrences that each one is paired with.

_SENTENCE_END = re.compile(
    r"""(?xi)
      (?: (?<![\s.(][a-z]) (?<!^[a-z]) (?<!\b(?:mr|ms|dr|st|vs)) (?<!\b(?:mrs|fig))
          (?<!\bprof) \.
        | [?!…؟।] ) ["'\u201d\u2019)\]]{0,3} \s
    | [。\uff01\uff1f] | \n [ \t\r]* \n
    """
)


class Query(NamedTuple):
    """A marked text, or "" if there is nothing to read.

    Attributes:
        names: The fields that say which spans its result is about.
        refusal: The fields that say why it has no prediction, if that is not an empty text.
    """

    text: Text
    names: Result
    refusal: Mapping[str, str] = {}


def order_fault(text: Text, order: int) -> str:
    """Objects to a pair that is not in a model's `span_order`, or returns "".

    The model would answer as if the tags were swapped, and be confidently wrong.
    """
    if not order or as_marked(text).order != -order:
        return ""
    earlier, later = ("e1", "e2")[::order]
    return (
        f"the model has learnt only pairs with {earlier} before {later}; swap the two spans, or "
        "train it on rows in both orders"
    )


def marked_query(text: Text, parser: Parser, order: int = 0) -> Query:
    """Returns the query of a text that should mark its spans itself."""
    count = parser.marked_spans
    nothing = span_fields(Marked("", ()), count)
    if not as_string(text).strip():
        return Query("", nothing)
    try:
        parser.check_text(text)
    except UserError as error:
        return Query("", nothing, {"reason": "bad_marks", "marks_error": str(error)})
    names = span_fields(as_marked(text), count)
    if fault := order_fault(text, order):
        return Query("", names, {"reason": "bad_marks", "marks_error": fault})
    return Query(text, names)


def queries(
    examples: Iterable[Sequence[Text]],
    parser: Parser,
    terms: Terms | None = None,
    order: int = 0,
) -> Iterator[Query]:
    """Yields the queries of all rows. With terms, each names its row by its `index`."""
    count = parser.marked_spans
    if not terms:
        yield from (marked_query(text, parser, order) for text in with_some_marks(examples, count))
        return
    for index, [text] in enumerate(examples):
        for query in term_queries(text, count, terms, order):
            yield query._replace(names={"index": index, **query.names})


def with_some_marks(examples: Iterable[Sequence[Text]], count: int) -> Iterator[Text]:
    """Yields the texts, and at the end refuses them if nobody has tried to mark any."""
    is_marked = has_text = False
    for [text] in examples:
        has_text = has_text or bool(as_string(text).strip())
        is_marked = is_marked or has_marks(text)
        yield text
    if has_text and not is_marked:
        tags = " and ".join(f"<e{n}>...</e{n}>" for n in range(1, count + 1))
        raise UserError(
            f"no text marks a span, and this model reads {count} in each; mark {tags}, or give "
            "`predict` the terms to look for (--terms=FILE, or terms= in Python)"
        )


def term_queries(text: Text, count: int, terms: Terms, order: int = 0) -> Iterator[Query]:
    """Yields a query for each occurrence or ordered pair. The text's own marks are dropped.

    Args:
        order: The model's `span_order`. Unless it is 0, each pair comes in that order alone.
    """
    string, nothing = without_tags(as_string(text)), span_fields(Marked("", ()), count)
    if not string.strip():
        yield Query("", nothing)
        return
    found = terms.find(string)
    offsets = word_offsets(text) if isinstance(text, Tree) else []
    has_query = has_left_out = False
    for sentence, occurrences in _by_sentence(string, found):
        choices: Iterable[tuple[Span, ...]] = zip(occurrences)
        if count == 2:
            pairs, is_whole = _pairs(occurrences)
            choices = sorted(pair[::way] for pair in pairs for way in (1, -1) if way != -order)
            has_left_out |= not is_whole
        for spans in choices:
            has_query = True
            start, end = _context(string, sentence, spans)
            if isinstance(text, Tree):
                read: Text = _marked_tree(text, offsets, (start, end), spans)
            else:
                within = tuple((first - start, last - start) for first, last in spans)
                read = Marked(with_inert_tags(string[start:end]), within).tagged
            yield Query(read, span_fields(Marked(string, spans), count))
    if has_left_out or not has_query:
        yield Query("", nothing, {"reason": "pairs_left_out" if has_left_out else "no_terms"})


def _by_sentence(string: str, found: Sequence[Span]) -> Iterator[tuple[Span, list[Span]]]:
    """Groups occurrences by sentence. A stop inside one, as in "Yahoo! Mail", ends none."""
    covered = bytearray(len(string) + 1)
    for start, end in found:
        covered[start + 1 : end] = b"\1" * (end - start - 1)
    ends = (match.end() for match in _SENTENCE_END.finditer(string))
    edges = [0, *(end for end in ends if not (covered[end] or covered[end - 1])), len(string)]
    for number, spans in itertools.groupby(found, lambda span: bisect.bisect(edges, span[0])):
        yield (edges[number - 1], edges[number]), list(spans)


def _pairs(spans: Sequence[Span]) -> tuple[list[tuple[Span, Span]], bool]:
    """Returns the pairs that do not overlap, earlier first, and whether the limits let in all."""
    starts, is_whole = [start for start, _ in spans], True
    pairs: list[tuple[Span, Span]] = []
    for first in spans:
        after = bisect.bisect_left(starts, first[1])
        near = [s for s in spans[after : after + MAX_PARTNERS] if s[0] - first[1] <= CONTEXT]
        is_whole &= after + len(near) == len(spans)
        pairs += ((first, second) for second in near)
    return pairs, is_whole


def _context(string: str, sentence: Span, spans: Sequence[Span]) -> Span:
    """Returns the stretch of a text that the model reads for some spans."""
    if len(string) <= CONTEXT:
        return 0, len(string)
    start, end = sentence
    if end - start <= CONTEXT:
        return sentence
    first, last, reach = min(spans)[0], max(spans)[1], CONTEXT // 4
    if start < first - reach:  # At a space if there is one, so that no word is cut in two.
        start = max(string.find(" ", first - reach, first), first - reach)
    if end > last + reach:
        space = string.rfind(" ", last, last + reach)
        end = last + reach if space < 0 else space
    return start, end


def _marked_tree(tree: Tree, offsets: Sequence[Span], context: Span, spans: Sequence[Span]) -> Tree:
    """Cuts a given tree to the context, and marks the words that each span overlaps."""
    first = bisect.bisect_right(offsets, context[0], key=lambda word: word[1])
    last = bisect.bisect_left(offsets, context[1], key=lambda word: word[0])
    while not tree.words[last - 1]:
        last -= 1
    marks = span_features(offsets[first:last], spans)
    is_whole = last - first == len(tree.words)
    return (tree if is_whole else stretch(tree, slice(first, last))).with_features(marks)
