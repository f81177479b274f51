"""Names to show for a benchmark's numbered classes. Labels and models keep the numbers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from depcnn_jax.inputs.benchmarks.catalog import BENCHMARKS
from depcnn_jax.settings import RunSettings
from depcnn_jax.tasks.evaluation.error_analysis import PerExampleResults


def class_names(settings: RunSettings) -> dict[str, str]:
    """Returns how each label is shown, as in `0 very negative`, which keeps the labels' order."""
    source, _, name = settings.data.train.partition(":")
    if source != "tfds" or name not in BENCHMARKS:
        return {}
    meanings = zip(BENCHMARKS[name].classes, BENCHMARKS[name].class_names, strict=False)
    return {label: f"{label} {meaning}" for label, meaning in meanings}


def named(label: Any, names: Mapping[str, str]) -> Any:
    return names.get(label, label) if isinstance(label, str) else label


def named_prediction(record: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Renames the classes in a prediction or an explanation."""
    changed = {key: named(record[key], names) for key in ("label", "prediction") if key in record}
    if probabilities := record.get("probabilities"):
        changed["probabilities"] = {named(label, names): p for label, p in probabilities.items()}
    return {**record, **changed}


def named_results(results: PerExampleResults, names: Mapping[str, str]) -> PerExampleResults:
    return dataclasses.replace(
        results,
        labels=[named(label, names) for label in results.labels],
        guesses=[named(guess, names) for guess in results.guesses],
        errors=[named_prediction(error, names) for error in results.errors],
    )
