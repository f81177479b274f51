"""Whether a new model passes against an old one: in its score, and in each class."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from depcnn_jax.apps.release.changes import change_signs, worse_classes
from depcnn_jax.apps.release.scoring import Scored, score_name
from depcnn_jax.inputs.labels import class_ids
from depcnn_jax.inputs.splits import clusters, copy_groups
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.tasks.evaluation.noninferiority import Gains, Groups, f1_bound, jackknife, r2_gains
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.regress import Regress
from depcnn_jax.trees.errors import UserError

MARGIN = 0.02
R2_MARGIN = 0.05  # Squared errors vary so much that two points would take thousands of rows.
_MOST_NAMED = 10
_VERDICTS = ("worse", "undecided", "pass")

Rows = Bool[np.ndarray, " examples"]


class Gate(NamedTuple):
    """How much lower a new model's score may be, and the classes that may get worse or go."""

    margin: float
    accepted: Collection[str] = ()

    def judge(
        self, new: Scored, old: Scored, new_has_learnt: Rows, old_has_learnt: Rows
    ) -> tuple[dict[str, Any], Rows]:
        """Returns the decision, and marks the rows that it rests on.

        Learnt rows flatter a model, so it must pass without them. It must pass with them too, since
        a message that it has learnt wrongly may be much of the traffic. There it gets no credit for
        what it alone has learnt, which would make up for those errors.
        """
        is_new = ~(new_has_learnt | old_has_learnt)
        decision = self._decision(new.where(is_new), old.where(is_new))
        if is_new.all():
            return decision, is_new

        groups, alone = copy_groups(new.examples), new_has_learnt & ~old_has_learnt
        is_fixed = np.bincount(groups, change_signs(new, old) * alone)[groups] > 0
        is_kept = ~(alone & is_fixed)
        other = self._decision(new.where(is_kept), old.where(is_kept))
        if other["passed"] or _order(decision) <= _order(other):
            return decision, is_new
        other["summary"] += (
            f" This counts {(is_kept & ~is_new).sum():,} rows that a model has learnt, since "
            "leaving them out would hide errors; check their labels in the training file."
        )
        return other, is_kept

    def _decision(self, new: Scored, old: Scored) -> dict[str, Any]:
        groups = clusters(new.examples)
        are_copies = groups.max() == copy_groups(new.examples).max()
        distinctly = "without copies" if are_copies else "sentences or groups"
        by_score = [
            _on_score(gains, groups, score, self.margin, distinctly)
            for score, gains in _gains(new, old, groups).items()
        ]
        decision = min(by_score, key=lambda each: _VERDICTS.index(each["verdict"]))

        dropped = _classes_only_in(old.task, new.task)
        worse = worse_classes(new, old, groups, self.margin)
        faults = {name: f"it lacks the class {name!r}" for name in dropped}
        for row in (row for row in worse if row["significant"]):
            fault = "it is worse on {name!r}, with {broken:,} rows broken and {fixed:,} fixed"
            fault += " when copies count as one" if "copies_as_one" in row else ""
            faults.setdefault(row["name"], fault.format(**row))
        accepted = class_ids(faults, [*self.accepted], getattr(new.task, "exact_labels", False))
        failed = [name for name, number in zip(faults, accepted, strict=True) if number < 0]
        if failed:
            named = "; ".join(faults[name] for name in failed[:_MOST_NAMED])
            if len(failed) > _MOST_NAMED:
                named += f"; and so with {len(failed) - _MOST_NAMED} more"
            if decision["passed"]:
                decision |= {"passed": False, "verdict": "worse"}
                decision["reason"] = f"That is within the margin, but it fails, as {named}."
            else:
                decision["reason"] += f" Besides, {named}."
            decision["reason"] += " If you mean a class to change, name it with --accept_class."
        decision["summary"] += decision.pop("reason")
        return decision | {
            "added_classes": _classes_only_in(new.task, old.task),
            "dropped_classes": dropped,
            "worse_classes": worse,
            "failed_classes": failed,
        }


def _order(decision: dict[str, Any]) -> tuple[int, int, float]:
    """Puts the decision that shows more harm first."""
    verdict, loss = _VERDICTS.index(decision["verdict"]), min(decision["difference"], 0)
    return verdict, -len(decision["failed_classes"]), loss


def _on_score(
    gains: Gains, groups: Groups, score: str, margin: float, distinctly: str
) -> dict[str, Any]:
    """Holds one score to the margin, both over the rows and with each group of copies as one.

    A message that is often sent weighs more in the score, but rows that were pasted twice are no
    more evidence, and nor are those of one sentence or `group`, which count as copies here.
    The `reason` is the rest of the `summary`, which a class may yet change.
    """
    rows, deciding, (low, high) = len(groups), gains, gains.interval()
    if len(gains.values) == rows > groups.max() + 1:  # Otherwise they are by query or by block.
        lowest, highest = (distinct := gains.grouped(groups)).interval()
        if lowest < low:
            deciding, low, high = distinct, lowest, max(high, highest)

    verdict = "pass" if low > -margin else "worse" if high < -margin else "undecided"
    needed = None
    if verdict == "pass":
        reason = f"It passes, as it is shown to be no worse by more than {margin:g}."
    elif verdict == "worse":
        reason = f"It fails, as it is worse by more than {margin:g}."
    else:
        copies = "" if deciding is gains else f", or {len(deciding.values):,} {distinctly},"
        reason = (
            f"{'It is worse, and it fails' if high < 0 else 'It fails'}, as {rows:,} rows{copies} "
            f"are too few to decide whether it loses more than {margin:g}."
        )
        if units := deciding.units_to_decide(margin):
            needed = math.ceil(units * rows / len(deciding.values))
            reason += f" If this difference is the true one, about {needed:,} rows would decide."
    return {
        "passed": verdict == "pass",
        "verdict": verdict,
        "summary": f"The new model's {score} differs from the old one's by {gains.mean:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f}). ",
        "reason": reason,
        "score": score,
        "difference": gains.mean,
        "interval": [low, high],
        "margin": margin,
        "rows_needed": needed,
    }


def on_one_scale(new: Scored, old: Scored) -> tuple[Scored, Scored]:
    """Puts both models' numbers on a log scale, if either has one or the labels call for it.

    Otherwise the few largest labels would decide, however wrong a model is on all the rest.
    Classes are scored without the `other_label` of the new model, or else of the old.
    """
    if isinstance(new.task, Classify) and isinstance(old.task, Classify):
        other = new.task.other_label or old.task.other_label
        return (
            new._replace(task=new.task.replace(other_label=other)),
            old._replace(task=old.task.replace(other_label=other)),
        )
    if not (isinstance(new.task, Regress) and isinstance(old.task, Regress)):
        return new, old
    unit = new.task.log_unit or old.task.log_unit
    if not unit and len({example.label for example in new.examples}) > 1:
        unit = Regress(label_scale="auto").collect_classes(new.examples).log_unit
    if not unit:
        return new, old
    task = type(new.task)(log_unit=unit)
    ours, theirs = new.task.predictions(new.logits), old.task.predictions(old.logits)
    return (
        new._replace(task=task, logits=task.transformed(ours)[:, None]),
        old._replace(task=task, logits=task.transformed(theirs)[:, None]),
    )


def _gains(new: Scored, old: Scored, groups: Groups) -> dict[str, Gains]:
    """Returns the new model's gains in each gated score."""
    if isinstance(task := new.task, Regress) and isinstance(old.task, Regress):
        labels = np.array([example.label for example in new.examples])
        if not np.ptp(labels):
            source = new.examples[0].source
            raise UserError(f"{source}: every new row has the same label; add rows with others")
        numbers = task.predictions(new.logits), old.task.predictions(old.logits)
        gains = {"r2": r2_gains(*map(task.transformed, (*numbers, labels)))}
        if task.log_unit:  # Over five orders of magnitude, R2 hardly notices a factor of two.
            ours, theirs = (1.0 * task.within_twofold(each, labels) for each in numbers)
            gains["within_twofold"] = Gains.of(ours, theirs)
        return gains

    ours, theirs = (np.array(s.task.outcomes(s.examples, s.logits), float) for s in (new, old))
    bound = _f1_bound(new, old) if isinstance(task, MultiLabel) else 1.0
    if (
        isinstance(task, Classify) and task.other_label
    ):  # The rows of the rest weigh that much more.
        names = (example.label for example in new.examples)
        counted = class_ids(names, [task.other_label], task.exact_labels).count(-1)
        bound = len(new.examples) / max(counted, 1)
    if not (len(ours) and len(theirs)):  # A user's own task need not have them.
        ours, theirs = _jackknifed(new, groups), _jackknifed(old, groups)
        bound = len(ours) / (groups.max() + 1)
    return {score_name(task): Gains.of(ours, theirs, bound)}


def _f1_bound(new: Scored, old: Scored) -> float:
    predictions = (s.task.scored_predictions(s.examples, s.logits) for s in (new, old))
    predicted = [len(names or ()) for sets in predictions for names in sets]
    return f1_bound(np.array(predicted), np.array([len(e.label) for e in new.examples]))


def _jackknifed(scored: Scored, groups: Groups) -> np.ndarray:
    task, examples, logits, _ = scored

    def score(kept: np.ndarray) -> float:
        return task.scores([examples[row] for row in kept], logits[kept])[task.goals[0]]

    return jackknife(score, groups)


def _classes_only_in(task: Task, other: Task) -> list[str]:
    classes: Sequence[str] = getattr(task, "classes", ())
    if not hasattr(other, "class_ids"):
        return []
    return [name for name, n in zip(classes, other.class_ids(classes), strict=True) if n < 0]
