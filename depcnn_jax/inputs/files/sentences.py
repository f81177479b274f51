"""The formats that hold one sentence after another: CoNLL-U, brackets and fastText's lines."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.inputs.text.conllu_format import read_conllu
from depcnn_jax.support.errors import located
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text

SENTENCE_FORMATS = ("conllu", "trees", "lines")
FOR_SETS = "keep one, or train with --config=multilabel"
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")

_Sentence = tuple[int, Text, str, dict[str, str]]  # Its line, text, label and comments.


def read_conllu_sentences(lines: Iterator[str], name: str, label: str) -> Iterator[_Sentence]:
    """Takes each sentence's label from the comment that is called `label`, in any case."""
    for number, comments, text in read_conllu(lines, name):
        comments = {key.casefold(): value for key, value in comments.items()}
        yield number, text, comments.get(label.casefold(), ""), comments


def read_tree_sentences(lines: Iterator[str], name: str) -> Iterator[_Sentence]:
    """Takes each tree's label from its outer bracket."""
    for number, string in _bracketed(lines):
        with located(f"{name}, line {number}"):
            tree = read_brackets(string)
        yield number, tree, tree.tags[tree.parents.index(-1)], {}


def read_lines(
    lines: Iterator[str], name: str, label_sets: bool, need_labels: bool
) -> Iterator[_Sentence]:
    """Takes each line's labels from its words that start with `__label__`."""
    for number, line in enumerate(lines, 1):
        labels = dict.fromkeys(_FASTTEXT_LABEL.findall(line))
        if need_labels and len(labels) > 1 and not label_sets:
            raise UserError(f"{name}, line {number}: it has {len(labels)} labels; {FOR_SETS}")
        text = _FASTTEXT_LABEL.sub("", line).strip() if labels else line.rstrip("\r\n")
        yield number, text, json.dumps([*labels]) if labels and label_sets else " ".join(labels), {}


def in_groups(
    sentences: Iterator[_Sentence], name: str, roles: Sequence[str], hint: str
) -> Iterator[tuple[int, tuple[Text, ...], str, dict[str, str]]]:
    """Joins a sentence for each role into a record, with the label and comments of the first."""
    for number, text, label, comments in sentences:
        others = [next(sentences, None) for _ in roles[1:]]
        if None in others:
            raise UserError(
                f"{name}, line {number}: the last sentence has no partner; "
                f"give each {' and '.join(roles)} in turn{hint}"
            )
        yield number, (text, *(other[1] for other in others if other)), label, comments


def _bracketed(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Joins the lines of each tree. It goes on while it is open and the next line is indented."""
    start, depth = 0, 0
    parts: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if parts and (depth <= 0 or line.startswith("(")):
            yield start, "".join(parts)
            parts, depth = [], 0
        start = start if parts else number
        parts.append(line)
        depth += line.count("(") - line.count(")")
    if parts:
        yield start, "".join(parts)
