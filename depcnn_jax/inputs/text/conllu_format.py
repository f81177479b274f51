"""Dependency trees in CoNLL-U."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import conllu

from depcnn_jax.support.errors import brief, located
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, Tree

_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_AS_TYPED = {name: lambda cells, place: cells[place] for name in ("deps", "misc")}
_FEATURE = re.compile(r"([^=]+)=([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")
_LARGEST = 3e38  # A batch holds 32-bit floats.


def read_conllu(lines: Iterable[str], name: str) -> Iterator[tuple[int, dict[str, str], Text]]:
    """Yields the first line number, the `# key = value` comments and the tree of each sentence.

    Numbers in the last column, as in `span1=1`, become its features, with 0 for the other words.
    A sentence with no heads at all gives only its words.
    """
    for blank, group in itertools.groupby(enumerate(lines, 1), lambda line: not line[1].strip()):
        if blank:
            continue
        numbers, block = zip(*group, strict=True)
        with located(f"{name}, line {numbers[0]}"):
            comments, text = _sentence("\n".join(line.rstrip("\r\n") for line in block))
        if text:
            yield numbers[0], comments, text


def _sentence(block: str) -> tuple[dict[str, str], Text]:
    try:
        sentence = conllu.parser.parse_token_and_metadata(
            block, fields=_FIELDS, field_parsers=_AS_TYPED
        )
    except conllu.exceptions.ParseException as error:
        raise UserError(f"this sentence is not CoNLL-U ({brief(error)}); mend it") from None
    # The ids of multiword tokens and empty nodes are tuples.
    words = [word for word in sentence if not isinstance(word["id"], tuple)]
    if [word["id"] for word in words] != list(range(1, len(words) + 1)):
        raise UserError("the word ids do not count up from 1; put a blank line between sentences")
    if any("deprel" not in word for word in words):
        raise UserError("a word of this sentence has too few columns; give it ten, between tabs")
    comments = {key: value or "" for key, value in sentence.metadata.items()}
    forms = tuple(word["form"] or "_" for word in words)
    heads = [word["head"] for word in words]
    if set(heads) <= {None}:
        return comments, forms
    if None in heads:
        raise UserError("a word of this sentence has no head; fill column 7")
    if 0 in heads and any(word["head"] == word["id"] for word in words):
        raise UserError("a word of this sentence heads itself, beside a root; mend column 7")
    relations = [word["deprel"] for word in words]
    tags = [word["upos"] for word in words]
    features = _features([word.get("misc", "") for word in words])
    return comments, Tree(forms, [head - 1 for head in heads], relations, tags, features=features)


def _features(cells: Sequence[str]) -> dict[str, list[float]]:
    features: dict[str, list[float]] = {}
    for node, cell in enumerate(cells):
        for pair in filter(None, map(_FEATURE.fullmatch, cell.strip().split("|"))):
            if abs(value := float(pair[2])) < _LARGEST:
                if pair[1] not in features:
                    features[pair[1]] = [0.0] * len(cells)
                features[pair[1]][node] = value
    return features
