"""Examples and their labels."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import scipy.sparse
from jaxtyping import Int

from depcnn_jax.errors import UserError
from depcnn_jax.text.normalize import normalize
from depcnn_jax.text.tree import Text, as_string

log = logging.getLogger(__name__)

MAX_CLASSES = 1000
_RARE = 10
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """One text or a pair, its label ("" for none), and where it came from, for messages.

    `fields` is the whole record, as pairs of a column and its cell, where that was asked for.
    """

    texts: tuple[Text, ...]
    label: str
    source: str = ""
    place: str = ""
    fields: Sequence[tuple[str, str]] = ()

    @property
    def text(self) -> Text:
        """The only text, or a pair's query."""
        return self.texts[0]

    @property
    def where(self) -> str:
        return f"{self.source}, {self.place}"


def plain(text: Text) -> str:
    """Returns the string by which two texts count as the same."""
    return normalize(as_string(text))


def folded(text: Text) -> str:
    """Returns the string by which a text counts as a repeat, when parts are split."""
    return plain(text).casefold()


def label_key(label: str) -> str:
    """Returns what two spellings of a label share. pandas writes 1.0 for 1 if a cell is empty."""
    return label.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(label) else label.casefold()


def number_texts(strings: Iterable[str]) -> Int[np.ndarray, " texts"]:
    """Numbers the distinct texts in the order in which they first appear."""
    numbers: dict[str, int] = {}
    return np.fromiter((numbers.setdefault(string, len(numbers)) for string in strings), int)


def link_texts(
    examples: Sequence[Example], linking: Sequence[bool]
) -> Int[np.ndarray, "examples texts"]:
    """Numbers each example's texts, alike if they are repeats or joined through linking pairs."""
    texts = number_texts(folded(text) for example in examples for text in example.texts)
    texts = texts.reshape(len(examples), -1)
    links = texts[np.array(linking)]
    edges = (np.ones(len(links)), (links[:, 0], links[:, -1]))
    graph = scipy.sparse.coo_array(edges, shape=(texts.max() + 1,) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][texts]


def complete(examples: Iterable[Example], name: str) -> Iterator[Example]:
    """Yields the examples that have a text and a label, and reports the others at the end."""
    kept, skipped = 0, 0
    first_places = []
    for example in examples:
        if example.label and all(map(plain, example.texts)):
            kept += 1
            yield example
        elif (skipped := skipped + 1) <= 5:
            first_places.append(example.place)
    if not kept:
        raise UserError(f"{name} has no row with both a text and a label; add some")
    if skipped:
        places = ", ".join(first_places) + (", ..." if skipped > 5 else "")
        log.warning("%s: skipped %d rows with no text or no label (%s)", name, skipped, places)


def class_names(examples: Sequence[Example]) -> list[str]:
    """Returns the sorted labels. Those with one `label_key` go by their commonest spelling."""
    spellings = collections.defaultdict(list)
    for label, _ in collections.Counter(example.label for example in examples).most_common():
        spellings[label_key(label)].append(label)
    for first, *others in spellings.values():
        if others:
            log.warning("Reading the label %s as %r", " and ".join(map(repr, others)), first)
    if len(spellings) < 2:
        raise UserError(
            f"{examples[0].source} has only the class {examples[0].label!r}; add rows of another"
        )
    if len(spellings) > MAX_CLASSES:
        raise UserError(
            f"{examples[0].source} has {len(spellings):,} classes, and the limit is "
            f"{MAX_CLASSES:,}; merge some, or name another column with data.label_column"
        )
    return sorted(variants[0] for variants in spellings.values())


def warn_of_rare_classes(examples: Sequence[Example], classes: Sequence[str]) -> None:
    counts = np.bincount(class_ids((example.label for example in examples), classes))
    if rare := [f"{name!r} ({n})" for name, n in zip(classes, counts, strict=True) if n < _RARE]:
        shown = ", ".join(rare[:5]) + (", ..." if len(rare) > 5 else "")
        log.warning("Classes with under %d rows are hard to learn and to score: %s", _RARE, shown)


def class_ids(labels: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Numbers labels by `classes`, however they are spelt, with -1 for any other."""
    ids = {label_key(name): number for number, name in enumerate(classes)}
    return [ids.get(label_key(label), -1) for label in labels]
