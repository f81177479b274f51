"""Dependency and constituency trees from Stanza."""

import dataclasses
import functools
import importlib.metadata
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from depcnn_jax.errors import UserError, brief, require
from depcnn_jax.storage import cache_dir, files_digest, read_json
from depcnn_jax.text.brackets import read_brackets
from depcnn_jax.text.cache import Sentence
from depcnn_jax.text.parsers.base import TrainedParser
from depcnn_jax.text.tree import Tree, forest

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
        if (index := self._root / "resources.json").exists():
            try:
                resources, language = read_json(index), Path(self.model).name.lower()
            except ValueError:  # Stanza checks the hash of every download but this one.
                raise UserError(f"{index} is damaged; delete it and try again") from None
            models = resources.get(resources.get(language, {}).get("alias", language), {})
            if _PIPELINES[self.kind][1][-1] not in models:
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

    def _identify(self) -> str:
        self.check_installed()
        # The index holds the hash of every downloaded model, but not of home-made ones.
        files = [self._root / "resources.json"]
        if self._is_local:
            files += Path(self.model).glob("*/*.pt")
        elif not files[0].exists():
            _ = self._pipeline
        version = importlib.metadata.version("stanza")
        return f"stanza {version} {Path(self.model).name} {files_digest(files)}"

    @functools.cached_property
    def _pipeline(self) -> Any:
        self.check_installed()
        import stanza

        log.info("Loading %s from %s", self.name, self._root)
        package, processors = _PIPELINES[self.kind]
        try:
            pipeline = stanza.Pipeline(
                Path(self.model).name,
                dir=str(self._root),
                package=package,
                processors=",".join(["tokenize", *processors]),
                download_method=None if self._is_local else "reuse_resources",
                logging_level="ERROR",
            )
            # Stanza leaves out a processor that the language lacks, with only a warning.
            if lacking := set(processors) - set(pipeline.processors):
                raise ValueError(f"it has no {' or '.join(sorted(lacking))} model")
        except Exception as error:  # Stanza's errors share no base class.
            raise UserError(
                f"cannot load {self.name} ({brief(error)}); check the language and the network, "
                f"or {_ALTERNATIVES[self.kind]}"
            ) from None
        return pipeline

    def _uses_gpu(self) -> bool:
        return str(self._pipeline.device).startswith("cuda")

    def _parse_batch(self, sentences: Sequence[Sentence]) -> list[Tree]:
        pipeline = self._pipeline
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
            return dataclasses.replace(tree, words=[n and words[int(n)].text for n in tree.words])
        return Tree(
            [word.text for word in words],
            [word.head - 1 for word in words],
            [word.deprel for word in words],
            [word.upos or "" for word in words],
        )
