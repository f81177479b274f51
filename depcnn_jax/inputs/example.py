"""A text or a pair of texts, with its label."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.trees.tree import Text, as_string


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """One text or a pair, its label ("" for none), and where it came from, for messages.

    The label is the file's string, until a task has read it.
    `fields` is what was asked for of its record, as pairs of a column and its cell.
    `weight` scales its loss in training. `id` is the one that its file gives it, if any.
    One that is `train_only` is never held out.
    A set of labels says nothing of any that are not `observed_labels`. None stands for all.
    Those with one `group`, other than "", stay in one part of a split.
    One that is `by_teacher` has a model's label, on which no score or choice may rest.
    """

    texts: tuple[Text, ...]
    label: Any
    source: str = ""
    place: str = ""
    fields: Sequence[tuple[str, str]] = ()
    weight: float = 1.0
    id: str = ""
    train_only: bool = False
    observed_labels: tuple[str, ...] | None = None
    group: str = ""
    by_teacher: bool = False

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
