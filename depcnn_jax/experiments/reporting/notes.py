"""What a run's score does not show, in sentences for both the summary and the report."""

from typing import Any

from depcnn_jax.experiments.reporting.class_names import class_names, named
from depcnn_jax.experiments.reporting.pages import shown_score
from depcnn_jax.experiments.reporting.pool import pool_notes
from depcnn_jax.settings import RunSettings
from depcnn_jax.tasks.base import Task

_MOST_NAMED = 5
# The encoders that are about the tree, by the names that the papers give them.
_TREE_READERS = {"depcnn": "depCNN", "dtbcnn": "d-TBCNN", "tree_lstm": "The Tree-LSTM"}


def notes(metrics: dict[str, Any], settings: RunSettings, task: Task) -> list[str]:
    return [
        *unmeasured(metrics),
        *pool_notes(metrics, task),
        *_on_learnt_rows(metrics, task),
        *_on_stock_message(metrics),
        *_on_copies(metrics),
        *_on_seldom_predicted(metrics, settings, task),
        *_on_chains(metrics, settings),
    ]


def unmeasured(metrics: dict[str, Any]) -> list[str]:
    """Says what a run could not measure, for lack of rows to hold out."""
    notes = {
        "dev": "No row could be held out as dev, so the probabilities are not calibrated on new "
        "texts. Add rows, or give data.dev.",
        "test": "No row could be held out as test, so how good the model is was not measured. Add "
        "rows that it has not learnt, or give data.test.",
    }
    return [note for part, note in notes.items() if metrics.get(part) == {}]


def _on_learnt_rows(metrics: dict[str, Any], task: Task) -> list[str]:
    lines, left_out = [], metrics.get("left_out", {})
    if left_out.get("dev"):
        lines.append(
            f"Dev rows left out, as training or test has their texts: {left_out['dev']:,}."
        )
    if not (learnt := metrics.get("learnt_test_rows")):
        return lines
    fate, other = ("left out", "with") if left_out["test"] else ("scored", "without")
    line = f"Test rows that are {fate}, whose texts the model has learnt: {learnt['rows']:,}."
    if scores := learnt[other]:
        score = shown_score(scores[task.goals[0]], task.outcomes_are_proportions)
        line += f" {other.capitalize()} them, the test file's {task.goals[0]} is {score}."
    if left_out["test"]:
        line += " --config.data.whole_test keeps them."
    return [*lines, line]


def _on_stock_message(metrics: dict[str, Any]) -> list[str]:
    if not (stock := metrics.get("stock_message")):
        return []
    return [
        f"The text of {stock['where']} stands on {stock['rows']:,} rows, too many to hold out, so "
        f"no score covers it. The model has learnt them, and gets {stock['wrong']:,} wrong."
    ]


def _on_copies(metrics: dict[str, Any]) -> list[str]:
    if not (copies := metrics.get("copies")):
        return []
    score = shown_score(copies["value"], copies["is_proportion"])
    return [
        f"The {copies['rows']:,} scored rows have only {copies['texts']:,} distinct texts, and one "
        f"stands on {copies['commonest']:,}. Counting each text once, {copies['score']} is {score}."
    ]


def _on_seldom_predicted(metrics: dict[str, Any], settings: RunSettings, task: Task) -> list[str]:
    if not (classes := metrics.get("seldom_predicted")):
        return []
    names = class_names(settings)
    listed = [
        f"{named(row['name'], names)!r} ({row['predicted']:,} predicted, {row['rows']:,} labelled)"
        for row in classes[:_MOST_NAMED]
    ]
    others = f", and {len(classes) - len(listed):,} more" if len(classes) > len(listed) else ""
    remedy = "More rows of these would help."
    can_trade = not (settings.train.class_weights or settings.init_from)
    if can_trade and any(row["is_rare"] for row in classes):
        goal = next((name for name in ("macro_f1", "f1") if name in task.goals), task.goals[0])
        remedy += (
            f" --config.train.class_weights --config.train.goal={goal} finds rare ones more often, "
            "at the cost of more errors on the others."
        )
    return [f"Never or seldom predicted: {', '.join(listed)}{others}. {remedy}"]


def _on_chains(metrics: dict[str, Any], settings: RunSettings) -> list[str]:
    encoder = _TREE_READERS.get(settings.model.encoder)
    shares = metrics.get("folds", [metrics])[0].get("shares", ["network"])
    if not (encoder and settings.has_network and "network" in shares):
        return []
    if settings.model.trees == "chain":
        return [f"{encoder} read chains of words and no syntax, as model.trees asks."]
    if settings.parser == "chain" and settings.model.trees != "random":
        return [
            f"{encoder} read chains of words and no syntax. For dependency trees, name a parser, "
            "as in --config.parser=stanza:en."
        ]
    return []
