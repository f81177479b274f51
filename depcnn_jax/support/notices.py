"""A model's NOTICE.txt: the source and licence of whatever it holds that is not the user's.

These texts state what the makers state, and draw no legal conclusion.
"""

import contextlib
import importlib.metadata
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from depcnn_jax.support.errors import brief
from depcnn_jax.support.storage import cache_dir, digest, read_json, write_text
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

FILE = "NOTICE.txt"

_INTRODUCTION = """\
This file lists what this model holds from others, with the source and the licence that they state.
Keep it with every copy. It covers neither the training data nor a parser, which is not in here."""
_EXPORT_INTRODUCTION = """\
This file lists what this package holds from others, with the source and the licence that they
state. Keep it with every copy. It does not cover the training data. The code is from depcnn_jax.

The notices below name files as a saved model has them. Here the subword table and any transformer
are in model/weights.bin, with their tokenizers beside it."""
_NOTHING = "The model holds no pretrained vectors and no other such material."
_VECTORS_HEADING = "\n\nWord vectors\n============\n\n"  # The last section, which is read back.
_LICENCE_FILES = ("LICEN[CS]E*", "NOTICE*", "COPYING*")

_SUBWORD = """\
subword/ holds WordLlama's table l2_supercat_256 and its tokenizer.
Source: https://github.com/dleemiller/WordLlama

WordLlama declares the MIT licence. It says that it trained this table from the token embeddings of
several models, including Llama 2 70B and Phi-3 Medium, and that the vocabulary is Llama 2's.

Llama 2 has a licence of its own, the Llama 2 Community License Agreement. Its section 1.b asks that
whoever passes on the Llama Materials, or derivative works of them, provides a copy of the
agreement, and that copies of the Llama Materials keep this sentence in a "Notice" text file:

Llama 2 is licensed under the LLAMA 2 Community License, Copyright (c) Meta Platforms, Inc. \
All Rights Reserved.

The agreement binds use as well as passing on, and includes an Acceptable Use Policy. Whether this
table is a derivative work under it is a legal question, which this notice does not answer. The
agreement itself is not in this folder.
Agreement: https://github.com/facebookresearch/llama/blob/main/LICENSE
Policy: https://ai.meta.com/llama/use-policy"""

WORDNET = """\
WordNet
=======

The features of svm_questions hold WordNet's nouns and their hypernyms, from Princeton University.
Source: https://wordnet.princeton.edu/
WordNet's licence asks that its copyright notice and disclaimer appear on all copies."""

STANZA = """\
model/parser/ holds models that run in Stanza, from the Stanford NLP Group.
Source: https://stanfordnlp.github.io/stanza/
They state no licence. Those of the treebanks and vectors that they were trained on may apply."""

_TEACHER = """\
Teacher
=======

The model learnt from the labels that another model, its teacher, gave to unlabelled texts. It holds
none of the teacher's weights.
"""

UNRECORDED_TABLE = """\
vectors.sqlite holds a table of word vectors. Its source and licence were not recorded when the
model was trained; the key `vectors` in that run's config.json names it."""


def write_notice(folder: Path, vectors: str, others: Iterable[str]) -> None:
    """Writes a model's file, from the notice of its word vectors and those of its other parts."""
    sections = list(dict.fromkeys(filter(None, others)))
    text = "\n\n".join([_INTRODUCTION, *(sections if sections or vectors else [_NOTHING])])
    write_text(folder / FILE, text + (_VECTORS_HEADING + vectors if vectors else "") + "\n")


def write_export_notice(folder: Path, notices: Iterable[str], int8: bool) -> None:
    sections = list(dict.fromkeys(filter(None, notices))) or [_NOTHING]
    introduction = _EXPORT_INTRODUCTION + (" Weights are rounded to eight bits." if int8 else "")
    write_text(folder / FILE, "\n\n".join([introduction, *sections]) + "\n")


def teacher_notice(source: str) -> str:
    return source and _TEACHER + source


def stored_notice(folder: Path) -> str:
    """Returns what a saved model says of its word vectors, if it says anything."""
    text = (folder / FILE).read_text("utf-8") if (folder / FILE).exists() else ""
    return text.partition(_VECTORS_HEADING)[2].removesuffix("\n")


def cached_notice(name: str, identity: str, describe: Callable[[], str]) -> str:
    """Describes some vectors once, so that a prepared cache needs neither them nor a network."""
    path = cache_dir() / "notices" / f"{digest([name, identity])}.txt"
    if path.exists():
        return path.read_text("utf-8")
    try:
        notice = describe()
    except UserError:  # Only their converted copy is on this machine.
        return (
            f"The model holds {Path(name).name}. Its source was absent, so its licence is unknown."
        )
    with contextlib.suppress(OSError):  # The cache may be read-only.
        path.parent.mkdir(exist_ok=True)
        write_text(path, notice)
    return notice


def subword_notice() -> str:
    try:
        package = importlib.metadata.distribution("wordllama")
    except importlib.metadata.PackageNotFoundError:
        return _SUBWORD
    licence = package.read_text("licenses/LICENSE") or package.metadata["License"] or ""
    return _SUBWORD + _quoted(f"The licence of WordLlama {package.version}", licence)


def glove_notice(name: str) -> str:
    return (
        f"vectors.sqlite holds the GloVe vectors {name.removeprefix('glove:')}, by Jeffrey "
        "Pennington, Richard Socher and Christopher D. Manning.\n"
        "Source: https://nlp.stanford.edu/projects/glove/\n"
        "Licence: the Public Domain Dedication and License, http://opendatacommons.org/licenses/pddl/"
    )


def vector_file_notice(path: str) -> str:
    return (
        f"vectors.sqlite holds the word vectors of the file {Path(path).name}, which was supplied "
        "for training.\nIts licence is not known here; ask whoever trained the model."
    )


def spacy_notice(folder: Path, held: str = "vectors.sqlite holds the word vectors") -> str:
    meta = read_json(folder / "meta.json")
    name = f"{meta['lang']}_{meta['name']} {meta['version']}"
    lines = [f"{held} of the spaCy model {name}."]
    lines += (
        f"{title}: {meta[key]}"
        for title, key in [("Author", "author"), ("Source", "url")]
        if meta.get(key)
    )
    lines.append(f"Licence: {meta.get('license') or 'none is stated'}")
    for source in meta.get("sources") or ():  # Names, or records with one.
        record = source if isinstance(source, dict) else {"name": source}
        licence = record.get("license") or "none is stated"
        lines.append(f"The spaCy model was made from {record.get('name')} (licence: {licence}).")
    # LICENSES_SOURCES is about the corpora, which the lines above name.
    return "\n".join(lines) + _licence_files(folder, ["LICENSE"])


def transformer_notice(model: str, revision: str) -> str:
    """Describes the transformer in a folder, or the one that has a name on the hub."""
    from huggingface_hub import metadata_load, snapshot_download

    if is_local := (folder := Path(model)).is_absolute():
        text = f"The model holds the transformer from the folder {folder.name}, in float32.\n"
    else:
        text = f"The model holds the transformer {model}, revision {revision}, in float32.\n"
        text += f"Source: https://huggingface.co/{model}/tree/{revision}\n"
    try:
        if not is_local:
            wanted = ["README.md", *_LICENCE_FILES]
            folder = Path(snapshot_download(model, revision=revision, allow_patterns=wanted))
        # With no network, the hub gives whatever it has cached, so an absent card proves nothing.
        has_no_card = is_local and not (folder / "README.md").exists()
        card = {} if has_no_card else metadata_load(folder / "README.md") or {}
    except Exception as error:  # The hub's and YAML's errors share no base class.
        log.warning("Cannot read the model card of %s for %s (%s)", model, FILE, brief(error))
        stated = "unknown, as no model card could be read"
    else:
        values = (card.get(key) for key in ("license", "license_name", "license_link"))
        stated = ", ".join(
            ", ".join(map(str, v)) if isinstance(v, list) else str(v) for v in values if v
        )
        stated = stated and f"{stated}, as its model card states"
    files = _licence_files(folder, _LICENCE_FILES) if folder.is_absolute() else ""
    return f"{text}Licence: {stated or ('see below' if files else 'none is stated')}{files}"


def unrecorded_transformer_notice(folder: Path) -> str:
    kind = read_json(folder / "config.json").get("model_type", "unknown")
    return (
        f"transformer/ holds a transformer of the type {kind}. Its source and licence were not\n"
        "recorded when the model was trained; `vectors` in that run's config.json names it."
    )


def wordnet_notice(folder: Path) -> str:
    """Quotes the licence that heads WordNet's files, in lines that are indented and numbered."""
    with (folder / "data.noun").open(encoding="utf-8") as file:
        lines = [line.strip().partition(" ")[2] for line in file if line.startswith(" ")]
    return WORDNET + _quoted("WordNet's licence", "\n".join(lines))


def _licence_files(folder: Path, patterns: Iterable[str]) -> str:
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return "".join(_quoted(f"Its file {p.name}", p.read_text("utf-8", "replace")) for p in paths)


def _quoted(title: str, text: str) -> str:
    return f"\n\n{title}:\n\n{text.strip()}" if text.strip() else ""
