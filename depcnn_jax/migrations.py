"""All that is known of what earlier releases stored, as functions of plain values.

Only the readers of stored files call these, so the rest of the package sees today's formats alone.
The archives in tests/stored hold each function to what the releases really wrote.
"""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from depcnn_jax.settings import RunSettings
from depcnn_jax.support.storage import cache_dir, files_digest
from depcnn_jax.support.terms import hashed

Values = dict[str, Any]  # By dotted config key.


class ChangedDefaults(NamedTuple):
    """Some defaults as they were before a change. Stored runs keep those that they began with.

    Attributes:
        version: The first version of the defaults that has the change. Give a new entry a number
            that no release has had.
        configs: A regular expression for `CONFIG:RECIPE`, in which the default recipe is empty.
            `EVERY_CONFIG` stands for a default in settings.py.
        earlier: The values from before the change.
        recipe: The recipe that the name then stood for, if it was another.
    """

    version: int
    configs: str
    earlier: Values
    recipe: str = ""


EVERY_CONFIG = ".*"

_PAPERS = "(trec|mr|cr|mpqa|kuake_qic|sst5|sst2)"
_FOR_USERS = "(classify.*|multilabel|regress|pair_.*|duplicates|rank)"
_SET_A_PATIENCE = "blend|pair_blend|best|rnn|gru|lstm|bilstm|tree_lstm|max_tdnn|dcnn|adasent"
_SET_A_PATIENCE += "|mv_rnn|rntn|deep_recursive|binary_tree_lstm"
_AS_TYPED = {"model.plain_spelling": False, "model.lowercase": False, "data.check_labels": False}
_DOWNLOADED = {"parser": "stanza:en", "vectors": "glove:6B.300d"}

# Where two entries have one key, the first wins.
CHANGED_DEFAULTS = [
    ChangedDefaults(2, EVERY_CONFIG, {"transformer.reads": "bare_words"}),
    ChangedDefaults(2, "classify:", {}, recipe="best"),
    ChangedDefaults(2, "(classify|duplicates|rank):.*", _AS_TYPED | _DOWNLOADED),
    ChangedDefaults(2, "duplicates:.*", {"model.similarity_weight": 0.0}),
    ChangedDefaults(3, EVERY_CONFIG, {"transformer.reads": "words"}),
    ChangedDefaults(3, "(duplicates|rank|quora|trecqa|covid_pairs):best", {}, recipe="soft_match"),
    ChangedDefaults(3, "sst[25]:dtbcnn", {"model.pooling": "global"}),
    ChangedDefaults(3, ".*:dtbcnn", {"model.dropout_by_word": False}),
    ChangedDefaults(3, "sst[25]:best", {"train.epochs": 5, "train.patience": 4}),
    ChangedDefaults(3, "sst[25]:(dtbcnn|ctbcnn)", {"train.epochs": 5}),
    ChangedDefaults(3, "sst[25]:recursive", {"train.epochs": 4}),
    ChangedDefaults(3, "trecqa:(mv_rnn|rntn|deep_recursive|binary_tree_lstm)", {"parser": "given"}),
    ChangedDefaults(3, "trec:best", {"train.patience": 0}),
    ChangedDefaults(3, "trec:dtbcnn", {"train.epochs": 15}),
    ChangedDefaults(3, "trec:(dcnn|adasent)", {"train.epochs": 100}),
    ChangedDefaults(3, "quora:.*", {"train.epochs": 6}),
    ChangedDefaults(3, f"({_PAPERS}|sst5_nodes):.*", {"train.epochs": 30}),
    ChangedDefaults(3, f"{_PAPERS}:(?!({_SET_A_PATIENCE})$).*", {"train.patience": 0}),
    ChangedDefaults(3, f"{_FOR_USERS}:.*", {"data.assignment": "dealt", "data.refit": False}),
    ChangedDefaults(4, "(.*regress|sick_relatedness):.*", {"data.label_scale": "linear"}),
    ChangedDefaults(4, ".*:(svm_tfidf|svm_chars)", {"review.baseline": False}),
    ChangedDefaults(4, EVERY_CONFIG, {"transformer.prompt": "by_name"}),
    ChangedDefaults(4, ".*:transformer", {"transformer.best_window": False}),
    ChangedDefaults(4, "multilabel:.*", {"model.several_topics": False}),
]
DEFAULTS_VERSION = max(change.version for change in CHANGED_DEFAULTS)


def earlier_defaults(
    origins: Mapping[str, str], version: int, load: Callable[[str], Values]
) -> Values:
    """Returns the values that a config's defaults had in an earlier version, where they differ.

    Args:
        origins: For each key that the user has not set, the `CONFIG:RECIPE` that gave its value.
        load: Gives today's values of a `CONFIG:RECIPE`.
    """
    by_origin = {origin: _earlier_values(origin, version, load) for origin in {*origins.values()}}
    return {key: by_origin[name][key] for key, name in origins.items() if key in by_origin[name]}


def _earlier_values(origin: str, version: int, load: Callable[[str], Values]) -> Values:
    values: Values = {}
    for change in (change for change in CHANGED_DEFAULTS if change.version > version):
        if change.recipe and re.fullmatch(change.configs, origin):
            renamed = f"{origin.partition(':')[0]}:{change.recipe}"
            return load(renamed) | _earlier_values(renamed, version, load)
        if re.fullmatch(change.configs, origin):
            values = change.earlier | values
    return values


def _base_defaults(version: int) -> Values:
    """Returns the defaults of settings.py in a version, which hold for keys that its runs lack."""
    values = traverse_util.flatten_dict(RunSettings().to_dict(), sep=".")
    for change in reversed(CHANGED_DEFAULTS):
        if change.version > version and change.configs == EVERY_CONFIG:
            values |= change.earlier
    return values


def earlier_parser(values: Values, version: int) -> str:
    """Returns the parser that `auto` stood for in a version, if today it stands for another.

    This is no entry of `CHANGED_DEFAULTS`, since stored runs are named by the value `auto`.
    """
    reads_dependencies = values["model.encoder"] in ("dtbcnn", "tree_lstm")
    is_auto = values["parser"] == "auto" and not values["init_from"]
    has_network = values["learner"] in ("network", "blend")
    return "chain" if version < 4 and is_auto and has_network and reads_dependencies else ""


def naming_keys(values: Values, *left_out: str) -> Values:
    """Returns what a run's name is the hash of, without the keys that start as in `left_out`.

    This is frozen. If the same values ever gave another name, stored runs would be trained again.
    """
    first = _base_defaults(1)
    keys = {k: v for k, v in values.items() if v != first.get(k) and not k.startswith(left_out)}
    if reads := keys.pop("transformer.reads", None):
        keys["data.edition"] = 2
    if reads == "text" and values["vectors"].startswith("hf:"):
        keys["transformer.reads"] = reads
    return keys


def input_identities(identities: dict[str, str], parser: str, version: int) -> dict[str, str]:
    """Returns the hashes by which runs of a version know their data, parser and vectors."""
    if version > 2:
        return identities
    # A sentence encoder's folders of modules, which are after the plus, did not count.
    identities = identities | {"vectors": re.sub(r" \+\w+$", "", identities["vectors"])}
    if not parser.startswith("stanza:"):
        return identities
    # Only the standard models of Stanza's package counted, and not those after the plus.
    identities = identities | {"parser": re.sub(r" \+\w+$", "", identities["parser"])}
    if version == 2:
        return identities
    # Stanza was known by its whole index, and in a folder of the user's by every model there too.
    name, release, language, _ = identities["parser"].split()
    if (folder := Path(parser.removeprefix("stanza:"))).is_absolute():
        files = [folder.parent / "resources.json", *folder.glob("*/*.pt")]
    else:
        root = os.environ.get("STANZA_RESOURCES_DIR") or cache_dir() / "stanza" / release
        files = [Path(root, "resources.json")]
    if not files[0].exists():
        return identities
    return identities | {"parser": f"{name} {release} {language} {files_digest(files)}"}


def workdir_description(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrades `config.json`. Its `config` then has every key."""
    values = traverse_util.flatten_dict(stored["config"], sep=".")
    if stored["format"] == 1:
        values["transformer.reads"] = "words" if values.pop("data.edition", 1) > 1 else "bare_words"
        unrecorded = [{"source": None, "backend": None}]
        stored = {"defaults": stored.get("edition", 1), "provenance": unrecorded} | stored
    values = _base_defaults(stored["defaults"]) | values
    return stored | {"config": traverse_util.unflatten_dict(values, sep=".")}


def per_example_results(stored: dict[str, list]) -> dict[str, list]:
    """Upgrades `evidence.json`."""
    return {"depths": [], "columns": [], "text_ids": []} | stored


def checkpoint_arrays(stored: dict[str, Any], format: int) -> dict[str, Any]:
    if format > 1:
        return stored
    names = {"best": "best_params", "optimizer": "opt_state", "average": "averaged_params"}

    def renamed(arrays: dict[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in arrays.items()}

    return renamed(stored | {"state": renamed(stored["state"])})


def record_defaults_version(record: Mapping[str, Any]) -> int:
    """Returns the version of the defaults that a line of `runs.jsonl` was trained under."""
    return record.get("defaults", 2 if "provenance" in record else 1)


def model_description(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrades `model.json`. Format 1 has the task's fields at the top."""
    added: dict[str, Any] = {"knows_all_learnt_rows": False, "transformer": {}, "abstention": None}
    stored = added | stored
    if stored["format"] > 1:
        return stored
    names = ("classes", "negative", "positive", "threshold")
    fields = {name: stored[name] for name in names if stored[name] not in (None, [])}
    added = {"linear": [], "network_share": 1.0, "familiarity": False, "plugins": {}}
    return added | stored | {"task_fields": fields}


def model_has_checksums(description: Mapping[str, Any]) -> bool:
    return description["format"] > 1


def dev_rows(learnt: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Returns the fingerprints that may be of a `data.dev` file, which format 3 kept with test's.

    Dev rows that came from the training file count as learnt. If none does, there was such a file.
    """
    return held_out[:0] if np.isin(held_out, learnt).any() else held_out


def model_is_solvable(description: Mapping[str, Any]) -> bool:
    """Before format 4, centres and weights were fitted to whole texts, rare words and all."""
    return description["format"] < 4


def vocabulary(stored: dict[str, Any], format: int) -> dict[str, Any]:
    """Upgrades `vocabulary.json`.

    Before format 3, every word was readable, and nothing tells which came from a single text. So
    all are hashed, here and in the two functions below, and no model made from this one shows them.
    """
    if format > 2:
        return stored
    words = [word and hashed(word) for word in stored["words"]]
    return stored | {"words": words} | ({"tags": [""]} if format == 1 else {})


def overlap(stored: dict[str, Any], format: int) -> dict[str, Any]:
    """Upgrades `overlap.json`. A word that it does not list has the count 1."""
    if format > 2:
        return stored
    counts = sorted((hashed(word), count) for word, count in stored["counts"].items() if count > 1)
    stop_words = sorted(map(hashed, stored["stop_words"]))
    return stored | {"counts": dict(counts), "stop_words": stop_words}


def linear_description(stored: dict[str, Any], format: int) -> dict[str, Any]:
    """Upgrades a linear model's `features.json`."""
    if format > 2:
        return stored

    def with_hashed_terms(fields: dict[str, Any]) -> dict[str, Any]:
        upgrades: dict[str, Callable] = {
            "bags": lambda bags: list(map(with_hashed_terms, bags)),
            "terms": lambda terms: list(map(hashed, terms)),
            "counts": lambda counts: {hashed(word): count for word, count in counts.items()},
        }
        return fields | {name: upgrades[name](fields[name]) for name in upgrades.keys() & fields}

    return stored | {"fields": with_hashed_terms(stored["fields"])}


def transformer_sizes(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a transformer's `sizes.json`. The first release gave it bare words."""
    return {"spaced": False, "prefix": []} | stored
