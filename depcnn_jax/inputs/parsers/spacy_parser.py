"""Dependency trees from spaCy, and binary trees that are made from them."""

import functools
import importlib.metadata
import importlib.util
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from depcnn_jax.inputs.parsers.trained import TrainedParser
from depcnn_jax.inputs.text.normalize import Sentence
from depcnn_jax.inputs.text.transforms import binarized
from depcnn_jax.support.errors import brief, require
from depcnn_jax.support.notices import spacy_notice
from depcnn_jax.support.storage import files_digest, read_json
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

_ALTERNATIVE = "set the parser to stanza:en or chain"
_UNUSED = ["ner", "lemmatizer", "senter"]


class SpacyParser(TrainedParser):
    """`spacy:NAME_OR_FOLDER`."""

    kinds = ("dependency", "constituency")

    def check_installed(self) -> None:
        self._folder()

    def _folder(self) -> Path:
        folder = spacy_folder(self.model, _ALTERNATIVE)
        if "parser" not in read_json(folder / "meta.json")["pipeline"]:
            raise UserError(f"{self.name} has no parser; name a model that has, or {_ALTERNATIVE}")
        return folder

    def _is_model_folder(self, folder: Path) -> bool:
        return is_spacy_folder(folder)

    def copy_files(self, folder: Path) -> Path:
        unused = shutil.ignore_patterns(*_UNUSED)
        shutil.copytree(self._folder(), folder, ignore=unused, copy_function=shutil.copyfile)
        return folder

    @property
    def notice(self) -> str:
        return spacy_notice(self._folder(), "model/parser/ holds the parser and any vectors")

    @property
    def requirements(self) -> list[str]:
        others = read_json(self._folder() / "meta.json").get("requirements", [])
        return [f"spacy~={importlib.metadata.version('spacy')}", *others]

    def _identify(self) -> str:
        folder = self._folder()
        meta = read_json(folder / "meta.json")
        files = [folder / "meta.json", *folder.glob("tokenizer"), *folder.glob("*/model")]
        return (
            f"spacy {importlib.metadata.version('spacy')} "
            f"{meta['lang']}_{meta['name']} {meta['version']} {files_digest(files)}"
        )

    @functools.cached_property
    def _pipeline(self) -> Any:
        folder = self._folder()
        import spacy

        try:
            return spacy.load(folder, exclude=_UNUSED)
        except (OSError, ValueError) as error:
            raise UserError(
                f"cannot load {self.name} ({brief(error)}); install it again, or {_ALTERNATIVE}"
            ) from None

    def _parse_batch(self, sentences: Sequence[Sentence]) -> list[Tree]:
        # A transformer pads each of its batches to the longest text.
        ordered = sorted(sentences, key=len)
        pipeline = self._pipeline
        with pipeline.memory_zone():  # Otherwise spaCy keeps every word that it has ever seen.
            parsed = map(_tree, pipeline.pipe(map(self._document, ordered)))
            by_sentence = dict(zip(ordered, parsed, strict=True))
        trees = [by_sentence[sentence] for sentence in sentences]
        return trees if self.kind == "dependency" else list(map(binarized, trees))

    def _document(self, sentence: Sentence) -> Any:
        from spacy.tokens import Doc

        if isinstance(sentence, str):
            return self._pipeline.make_doc(sentence)
        starts = [True] + [False] * (len(sentence) - 1)
        return Doc(self._pipeline.vocab, words=list(sentence), sent_starts=starts)


def is_spacy_folder(folder: Path) -> bool:
    return (folder / "meta.json").is_file()


def spacy_folder(model: str, alternative: str) -> Path:
    """Returns the data folder of a model, given its package's name or its folder."""
    require("spacy", "spacy", alternative)
    folder = Path(model).expanduser()
    if not is_spacy_folder(folder) and model.isidentifier():
        package = importlib.util.find_spec(model)
        if package is None or package.origin is None:
            command = f"{shlex.quote(sys.executable)} -m spacy download {model}"
            raise UserError(
                f"the spaCy model {model} is not installed; run `{command}`, or {alternative}"
            )
        folder = Path(package.origin).parent
    # An installed package keeps its data one level down.
    configs = [*folder.glob("config.cfg"), *sorted(folder.glob("*/config.cfg"))]
    if configs:
        return configs[0].parent
    raise UserError(f"{folder} holds no spaCy model; name its folder or package, or {alternative}")


def _tree(doc: Any) -> Tree:
    return Tree(
        [token.text for token in doc],
        [-1 if token.head.i == token.i else token.head.i for token in doc],
        [token.dep_ for token in doc],
        [token.pos_ for token in doc],
    )
