"""The features of questions that Silva et al. (2011) give to an SVM, and WordNet's nouns."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from depcnn_jax.inference.linear.bags import count_matrix, packed
from depcnn_jax.inference.linear.baselines.question_rules import RULES
from depcnn_jax.inference.linear.features import Features, term_proportions
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.text.copies import rare_terms
from depcnn_jax.support.errors import unreadable
from depcnn_jax.support.notices import WORDNET, wordnet_notice
from depcnn_jax.support.sparse import SparseRows
from depcnn_jax.support.terms import TermTable, hashed, stored_form
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

_WH_WORDS = {"what", "which", "who", "whom", "whose", "when", "where", "why", "how", "name"}
_EMPTY_HEADS = {"name", "kind", "type", "sort", "breed", "species", "genre", "variety", "one"}
_PLURALS = (("", ""), ("s", ""), ("es", ""), ("ies", "y"), ("men", "man"))
_MOST_HYPERNYMS = 20
_REMEDY = "install it (`apt install wordnet-base`), or set WNSEARCHDIR to its dict folder"


@dataclasses.dataclass(frozen=True)
class QuestionFeatures(Features):
    """Marks words, bigrams, tags, the wh-word, the head word, its hypernyms, and matching rules.

    Attributes:
        senses: With `hypernyms`, WordNet's nouns, so that a saved model needs no WordNet.
        terms: Those that training had, each in its `stored_form`.
    """

    senses: dict[str, str]
    hypernyms: dict[str, str]
    terms: Sequence[str] = ()
    notice: str = WORDNET

    @classmethod
    def fit(cls, texts: Texts) -> Self:
        blank = cls(*read_nouns(), notice=wordnet_notice(wordnet_folder()))
        trees = [tree for [tree] in texts.trees]
        by_text = [{term for _, term in blank.terms_at(tree)} for tree in trees]
        rare = rare_terms(trees, by_text.__getitem__)
        senses = {term for term in rare if term.startswith("sense ")}  # WordNet's own numbers.
        forms = (stored_form(term, term in rare) for term in set().union(*by_text) - senses)
        terms = sorted([*filter(None, forms), *map(hashed, senses)])
        return dataclasses.replace(blank, terms=terms)

    def rows(self, texts: Texts) -> SparseRows:
        by_text = ({term for _, term in self.terms_at(tree)} for [tree] in texts.trees)
        ids = [packed(n for n in map(self._ids.get, terms) if n is not None) for terms in by_text]
        return count_matrix(ids, self.terms)

    def by_node(self, texts: Texts, example: int) -> SparseRows:
        [tree] = texts.trees[example]
        ids = [b""] * len(tree.words)
        for node, term in self.terms_at(tree):
            if (number := self._ids.get(term)) is not None:
                ids[node] += packed([number])
        return term_proportions(count_matrix(ids, self.terms))

    def terms_at(self, tree: Tree) -> Iterator[tuple[int, str]]:
        """Yields each term with the node that it stands at."""
        words = [word.lower() for word in tree.words]
        yield from enumerate(f"word {word}" for word in words)
        yield from enumerate(f"bigram {a} {b}" for a, b in itertools.pairwise(words))
        yield from enumerate(f"tag {tag}" for tag in tree.tags)

        ends = np.cumsum([len(word) + 1 for word in tree.words])
        for number, (kind, rule) in enumerate(RULES):
            if match := re.search(rule, " ".join(tree.words)):
                node = int(np.searchsorted(ends, match.end()))
                yield from ((node, f"rule {number}"), (node, f"rule {kind}"))

        wh = next((node for node, word in enumerate(words) if word in _WH_WORDS), None)
        if wh is None:
            return
        yield wh, f"wh {words[wh]}"
        if (head := head_word(tree, wh)) is not None:
            yield head, f"head {words[head]}"
            yield from ((head, f"sense {sense}") for sense in self._senses_of(words[head]))

    def _senses_of(self, word: str) -> Iterator[str]:
        forms = (word.removesuffix(end) + other for end, other in _PLURALS if word.endswith(end))
        sense = next(filter(None, map(self.senses.get, forms)), None)
        for _ in range(_MOST_HYPERNYMS):
            if sense:
                yield sense
                sense = self.hypernyms.get(sense)

    @functools.cached_property
    def _ids(self) -> TermTable:
        return TermTable({term: number for number, term in enumerate(self.terms)})


def head_word(tree: Tree, wh: int) -> int | None:
    """Returns the noun that a question asks for: the head of the first noun phrase after `wh`.

    Only "what", "which" and "name" have one. In "what kind of bird", it is "bird".
    """
    words = [word.lower() for word in tree.words]
    is_before_do = words[wh + 1 : wh + 2] in (["do"], ["does"], ["did"])
    if words[wh] not in ("what", "which", "name") or is_before_do:
        return None
    nouns = [n for n in range(wh + 1, len(words)) if tree.tags[n] in ("NOUN", "PROPN")]
    if not nouns:
        return None
    head = nouns[0]
    # In "what country 's capital", the owner is what is asked for.
    while tree.parents[head] in nouns and tree.parents[head] > head and tree.parents[wh] != head:
        head = tree.parents[head]
    if words[head].removesuffix("s") in _EMPTY_HEADS and words[head + 1 : head + 2] == ["of"]:
        later = [noun for noun in nouns if noun > head]
        return next((n for n in later if tree.parents[n] not in later or tree.parents[n] < n), head)
    return head


def wordnet_folder() -> Path:
    folder = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"))
    if not (folder / "data.noun").is_file():
        raise UserError(f"svm_questions needs WordNet, and {folder} has no data.noun; {_REMEDY}")
    return folder


def read_nouns() -> tuple[dict[str, str], dict[str, str]]:
    """Returns each noun's commonest sense, and each sense's hypernym."""
    folder = wordnet_folder()

    def rows(name: str) -> list[list[str]]:
        lines = (folder / name).read_text("utf-8").splitlines()
        return [line.partition("|")[0].split() for line in lines if not line.startswith(" ")]

    with unreadable(f"WordNet in {folder}", _REMEDY):
        senses = {row[0]: row[-int(row[2])] for row in rows("index.noun")}
        plurals = {row[0]: senses[row[1]] for row in rows("noun.exc") if row[1] in senses}
        pointers = (
            (row, row.index(mark))
            for row in rows("data.noun")
            for mark in ("@i", "@")
            if mark in row
        )
        return plurals | senses, {row[0]: row[place + 1] for row, place in pointers}
