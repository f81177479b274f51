"""Dependency and constituency trees from Stanza."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import importlib.util
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from depcnn_jax.inputs.parsers.stanza_downloads import single_copies
from depcnn_jax.inputs.parsers.trained import TrainedParser
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.inputs.text.normalize import Sentence
from depcnn_jax.support.errors import brief, require
from depcnn_jax.support.notices import STANZA
from depcnn_jax.support.storage import cache_dir, files_digest, read_json, write_text
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree, forest

log = logging.getLogger(__name__)

# For each kind of tree: the lightest package that gives it, and what follows the tokenizer.
_PIPELINES = {
    "dependency": ("default_fast", ["pos", "lemma", "depparse"]),
    "constituency": ("default", ["pos", "constituency"]),
}
_ALTERNATIVES = {
    "dependency": "set the parser to spacy:en_core_web_lg, or to chain for none",
    "constituency": "set the parser to given, with bracketed trees such as SST's or a .trees file",
}
# Stanza's time and memory grow with the square of a sentence's length, so longer ones are split.
_MAX_WORDS = 200


class StanzaParser(TrainedParser):
    """`stanza:LANGUAGE`, downloaded on first use, or `stanza:DIR/LANGUAGE`, used as it is."""

    kinds = ("dependency", "constituency")

    def check_installed(self) -> None:
        require("stanza", "stanza", _ALTERNATIVES[self.kind])
        if not self._is_local and not re.fullmatch(r"[\w-]+", self.model):
            raise UserError(
                f"{self.model} holds no Stanza pipeline; name a language, as in stanza:en, "
                "or a language's folder that lies beside a resources.json"
            )
        last = _PIPELINES[self.kind][1][-1]
        if self._index.exists() and last not in self._models and not self._refreshed():
            raise UserError(
                f"{self.name} gives no {self.kind} trees; name a language that does, such as "
                f"stanza:en, or {_ALTERNATIVES[self.kind]}"
            )

    def _is_model_folder(self, folder: Path) -> bool:
        return (folder / "tokenize").is_dir() and (folder.parent / "resources.json").is_file()

    @property
    def _is_local(self) -> bool:
        return self._is_model_folder(Path(self.model))

    @property
    def _root(self) -> Path:
        if self._is_local:
            return Path(self.model).parent
        chosen = os.environ.get("STANZA_RESOURCES_DIR")
        return Path(chosen) if chosen else cache_dir("stanza", importlib.metadata.version("stanza"))

    @property
    def _language(self) -> str:
        return Path(self.model).name

    @property
    def _refreshed_index(self) -> Path:
        """Where a refreshed index goes, so that no other language's models change with it."""
        return self._root / f"resources-{self._language}.json"

    @property
    def _index(self) -> Path:
        if self._refreshed_index.exists():
            return self._refreshed_index
        return self._root / "resources.json"

    def _entry(self, index: Path) -> tuple[str, dict[str, Any]]:
        """Returns the language's code, and what an index lists for it."""
        try:
            resources = read_json(index)
        except ValueError:  # Stanza checks the hash of every download but this one.
            raise UserError(f"{index} is damaged; delete it and try again") from None
        language = self._language.lower()
        code = resources.get(language, {}).get("alias", language)
        return code, resources.get(code, {})

    @property
    def _models(self) -> dict[str, Any]:
        return self._entry(self._index)[1]

    @property
    def _package(self) -> str:
        lightest = _PIPELINES[self.kind][0]
        return lightest if lightest in self._models.get("packages", {}) else "default"

    def _model_files(self, only_standard: bool = False) -> set[Path]:
        """Returns the files that this kind of tree needs, whether or not they are there.

        For each processor, Stanza takes a model that has the package's name, or else the package's
        standard one, or else its optional one, as for Turkish constituency.
        """
        code, models = self._entry(self._index)
        package = models.get("packages", {}).get(self._package, {})
        files = set()
        for processor in ("tokenize", "mwt", *_PIPELINES[self.kind][1]):
            available, name = models.get(processor, {}), package.get(processor)
            if not only_standard and self._package in available:
                name = self._package
            elif not only_standard and not name and processor != "mwt":  # It is never asked for.
                name = package.get("optional", {}).get(processor)
            if name in available:
                needs = available[name].get("dependencies", ())
                files |= {(processor, name), *((n["model"], n["package"]) for n in needs)}
        return {
            self._root / code / kind / f"{name}.pt" for kind, name in files if name != "identity"
        }

    def _identify(self) -> str:
        """Any files beyond the package's standard ones are hashed apart, after a plus."""
        self.check_installed()
        if not self._index.exists() or not all(map(Path.exists, self._model_files())):
            _ = self._pipeline
        version = importlib.metadata.version("stanza")
        used = self._model_files()
        standard = set(filter(Path.exists, self._model_files(only_standard=True)))
        others = f" +{files_digest(used - standard)}" if used - standard else ""
        return f"stanza {version} {self._language} {files_digest(standard)}{others}"

    def copy_files(self, folder: Path) -> Path:
        _ = self._pipeline  # Which downloads whatever is missing.
        for path in self._model_files():
            copy = folder / path.relative_to(self._root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        shutil.copyfile(self._index, folder / "resources.json")
        return folder / self._entry(self._index)[0]

    @property
    def notice(self) -> str:
        return STANZA

    @property
    def requirements(self) -> list[str]:
        return [f"stanza~={importlib.metadata.version('stanza')}"]

    def _download_index(self, path: Path) -> None:
        from stanza.resources.common import download_resources_json

        self._root.mkdir(parents=True, exist_ok=True)
        download_resources_json(str(self._root), resources_filepath=str(path))

    def _refreshed(self) -> bool:
        """Takes up today's index if it lists other models for the language, and tells if it did."""
        if self._is_local:
            return False
        with contextlib.suppress(OSError, UserError), tempfile.TemporaryDirectory() as folder:
            fresh = Path(folder, "resources.json")
            self._download_index(fresh)
            if self._entry(fresh) != self._entry(self._index):
                write_text(self._refreshed_index, fresh.read_text("utf-8"))
                return True
        return False

    @functools.cached_property
    def _pipeline(self) -> Any:
        self.check_installed()
        log.info("Loading %s from %s", self.name, self._root)
        try:
            if not self._index.exists():
                self._download_index(self._index)
            try:
                return self._load()
            except Exception:  # A model may have been replaced since the index was fetched.
                if not self._refreshed():
                    raise
                return self._load()
        except Exception as error:  # Stanza's errors share no base class.
            raise UserError(
                f"cannot load {self.name} ({brief(error)}); check the language and the network, "
                f"or {_ALTERNATIVES[self.kind]}"
            ) from None

    def _load(self) -> Any:
        import stanza

        processors = _PIPELINES[self.kind][1]
        with single_copies():
            pipeline = stanza.Pipeline(
                self._language,
                dir=str(self._root),
                resources_filepath=str(self._index),
                package=self._package,
                processors=",".join(["tokenize", *processors]),
                download_method=None if self._is_local else "reuse_resources",
                logging_level="ERROR",
            )
        # Stanza leaves out a processor that the language lacks, with only a warning.
        if lacking := set(processors) - set(pipeline.processors):
            raise ValueError(f"it has no {' or '.join(sorted(lacking))} model")
        return pipeline

    def _uses_gpu(self) -> bool:
        return str(self._pipeline.device).startswith("cuda")

    def _parse_batch(self, sentences: Sequence[Sentence]) -> list[Tree]:
        pipeline = self._pipeline
        import torch

        try:
            return self._parse_with(pipeline, sentences)
        except torch.cuda.OutOfMemoryError:
            raise UserError(
                "Stanza ran out of GPU memory, of which JAX reserves three quarters; parse first "
                "with `depcnn prepare`, or set XLA_PYTHON_CLIENT_MEM_FRACTION=0.5"
            ) from None
        finally:
            torch.cuda.empty_cache()  # JAX cannot reserve what PyTorch keeps for reuse.

    def _parse_with(self, pipeline: Any, sentences: Sequence[Sentence]) -> list[Tree]:
        from stanza import Document

        strings = [sentence for sentence in sentences if isinstance(sentence, str)]
        tokenized = iter(pipeline.bulk_process(strings, ["tokenize"]))
        documents = []
        for sentence in sentences:
            split: Sequence[Sequence[str]] = [sentence]
            if isinstance(sentence, str):
                split = [[word.text for word in s.words] for s in next(tokenized).sentences]
            pieces = [s[i : i + _MAX_WORDS] for s in split for i in range(0, len(s), _MAX_WORDS)]
            documents.append(
                Document([[{"id": i, "text": w} for i, w in enumerate(p, 1)] for p in pieces])
            )
        # This fills in the documents that it is given.
        pipeline.bulk_process([doc for doc in documents if doc.sentences], _PIPELINES[self.kind][1])
        return [forest(map(self._tree, doc.sentences)) for doc in documents]

    def _tree(self, sentence: Any) -> Tree:
        words = sentence.words  # Heads count words, not tokens: "don't" is two.
        if self.kind == "constituency":
            # Numbers stand in for the words, which may hold spaces or brackets.
            numbers = [str(number) for number in range(len(words))]
            tree = read_brackets(str(sentence.constituency.replace_words(numbers)))
            spelt = [words[int(number)].text if number else "" for number in tree.words]
            return dataclasses.replace(tree, words=spelt)
        return Tree(
            [word.text for word in words],
            [word.head - 1 for word in words],
            [word.deprel for word in words],
            [word.upos or "" for word in words],
        )
