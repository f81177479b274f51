"""All that is known of what earlier releases stored, as functions of plain values.

Only the readers of stored files call these, so the rest of the package sees today's formats alone.
The releases' defaults are in experiments/jobs/released.py. The archives in tests/stored hold
each function to what the releases really wrote.
"""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from depcnn_jax.settings import as_tuples
from depcnn_jax.support.storage import cache_dir, files_digest
from depcnn_jax.support.terms import hashed

QUICKSTART = Path(__file__).parent / "inputs" / "quickstart.conllu"


def config_values(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Upgrades values by dotted key. The quickstart's file is found where it is installed now."""
    values = {key: as_tuples(value) for key, value in stored.items()}
    train = Path(values.get("data.train", ""))
    if train.match(f"depcnn_jax/*/{QUICKSTART.name}") and not train.exists():
        values["data.train"] = str(QUICKSTART)
    return values


def input_identities(identities: dict[str, str], parser: str, release: int) -> dict[str, str]:
    """Returns the hashes by which a release's runs know their inputs. 0 stands for today."""
    if release not in (1, 2):
        return identities
    # A sentence encoder's folders of modules, which are after the plus, did not count.
    identities = identities | {"vectors": re.sub(r" \+\w+$", "", identities["vectors"])}
    if not parser.startswith("stanza:"):
        return identities
    # Only the standard models of Stanza's package counted, and not those after the plus.
    identities = identities | {"parser": re.sub(r" \+\w+$", "", identities["parser"])}
    if release == 2:
        return identities
    # Stanza was known by its whole index, and in a folder of the user's by every model there too.
    name, version, language, _ = identities["parser"].split()
    if (folder := Path(parser.removeprefix("stanza:"))).is_absolute():
        files = [folder.parent / "resources.json", *folder.glob("*/*.pt")]
    else:
        root = os.environ.get("STANZA_RESOURCES_DIR") or cache_dir() / "stanza" / version
        files = [Path(root, "resources.json")]
    if not files[0].exists():
        return identities
    return identities | {"parser": f"{name} {version} {language} {files_digest(files)}"}


def workdir_description(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrades `config.json`."""
    values = config_values(traverse_util.flatten_dict(stored["config"], sep="."))
    if stored["format"] == 1:
        values["transformer.reads"] = "words" if values.pop("data.edition", 1) > 1 else "bare_words"
        unrecorded = [{"source": None, "backend": None}]
        stored = {"defaults": stored.get("edition", 1), "provenance": unrecorded} | stored
    return stored | {"config": traverse_util.unflatten_dict(values, sep=".")}


def per_example_results(stored: dict[str, list]) -> dict[str, list]:
    """Upgrades `evidence.json`."""
    stored = {"depths": [], "columns": [], "text_ids": [], "stage_outcomes": []} | stored
    return {"cluster_ids": stored["text_ids"]} | stored


def checkpoint_arrays(stored: dict[str, Any], format: int) -> dict[str, Any]:
    if format > 1:
        return stored
    names = {"best": "best_params", "optimizer": "opt_state", "average": "averaged_params"}

    def renamed(arrays: dict[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in arrays.items()}

    return renamed(stored | {"state": renamed(stored["state"])})


def record_defaults(record: Mapping[str, Any]) -> dict[str, Any] | int:
    """Returns the defaults of a line of `runs.jsonl`, or the release whose defaults it had."""
    return record.get("defaults", 2 if "provenance" in record else 1)


def model_description(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrades `model.json`. Format 1 has the task's fields at the top."""
    added: dict[str, Any] = {"knows_all_learnt_rows": False, "transformer": {}, "abstention": None}
    stored = added | {"teacher_source": ""} | stored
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
