"""The two ways to do without a trained parser."""

import itertools
from collections.abc import Sequence

from depcnn_jax.inputs.parsers.base import CONSTITUENCY_REMEDY, Parser, WordParser
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.inputs.text.normalize import Cleanup, check_size, normalize
from depcnn_jax.inputs.text.patterns import WORD_CHARACTER, Pattern
from depcnn_jax.support.terms import remembering
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, Tree, as_string

_LETTER = rf"[{WORD_CHARACTER}&&\P{{Han}}]"
_NOT = rf"(?i:n['\u2019]t)(?!{WORD_CHARACTER})"
_WORD = Pattern(
    rf"""(?x)
      {_NOT} | ['\u2019](?i:s|m|d|re|ve|ll)(?!{WORD_CHARACTER})  # Clitics, as treebanks split them
    | {_LETTER}+?(?={_NOT})
    | {_LETTER}+
    | \S  # Punctuation, an emoji, a Chinese character
    """
)
_split = remembering(_WORD.findall, 16_000)


class ChainParser(WordParser):
    """Hangs each word from the one before."""

    def parse(self, texts: Sequence[Text], cache: bool = False) -> list[Tree]:
        return list(map(self._tree, texts))

    def _tree(self, text: Text) -> Tree:
        if isinstance(text, str):
            typed = self.cleanup.cased(text)
            return Tree.chain(_words(self.cleanup.folded(typed)), typed)
        tree = Tree.chain(tuple(self.sentence(text)), self.as_typed(text))
        return self.with_given_features(tree, text)


class GivenParser(Parser):
    """Uses the trees that came with the texts: `Tree` objects, or strings of brackets."""

    kinds = ("dependency", "constituency")

    def check_unmarked(self, text: Text) -> None:
        check_size(as_string(self._tree(text)))

    def parse(self, texts: Sequence[Text], cache: bool = False) -> list[Tree]:
        trees = list(map(self._tree, texts))
        return list(map(_cleaned, trees, map(self.as_typed, trees), itertools.repeat(self.cleanup)))

    def _tree(self, text: Text) -> Tree:
        if isinstance(text, Tree):
            tree = text
        elif not (string := normalize(as_string(text))):
            tree = Tree((), ())
        elif self.kind == "constituency" and string.startswith("(") and not self.marked_spans:
            tree = read_brackets(as_string(text))
        else:
            raise self._error("has no tree")
        if not tree.is_a(self.kind):
            raise self._error("has another kind of tree")
        return tree

    def _error(self, fault: str) -> UserError:
        remedy = CONSTITUENCY_REMEDY
        if self.kind == "dependency":
            remedy = "use a CoNLL-U file, or set the parser to stanza:en, spacy:NAME or chain"
        return UserError(
            f"the parser 'given' needs a {self.kind} tree, and this text {fault}; {remedy} "
            "(--config.parser to train, --parser to use a model)"
        )


def _words(string: str) -> tuple[str, ...]:
    """Tokenizes a text. No word spans a space, so the slow pattern is cached for each run."""
    return tuple(itertools.chain.from_iterable(map(_split, string.split(" "))))


def _cleaned(tree: Tree, text: str, cleanup: Cleanup) -> Tree:
    # A word of spaces must not pass for an inner node.
    words = tuple(word and (cleanup(word) or "_") for word in tree.words)
    if (words, text) == (tree.words, tree.text):
        return tree
    return tree.replace(words=words, text=text)
