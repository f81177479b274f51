"""The inputs of a run that has a pool, with every quick check of the pool and the teacher."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence

from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.part import hash_examples
from depcnn_jax.experiments.teaching import teacher
from depcnn_jax.experiments.teaching.pool import PART, keep_pool, read_pool, sample_pool
from depcnn_jax.inference import folder
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.fingerprints import LearntRows
from depcnn_jax.inputs.splits import HOLD_OUT, Splits, clusters, without_learnt_rows
from depcnn_jax.inputs.text.copies import text_key
from depcnn_jax.inputs.text.marks import unmarked
from depcnn_jax.settings import RunSettings
from depcnn_jax.support.errors import located
from depcnn_jax.support.storage import digest
from depcnn_jax.tasks import Task
from depcnn_jax.transformer import hub
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text

log = logging.getLogger(__name__)


def open_inputs(
    settings: RunSettings, given: Splits | None = None, pool: Iterable[Example] | None = None
) -> Inputs:
    """Returns a run's inputs. Rows that are `given`, and a `pool`, take the place of the files."""
    if settings.data.unlabelled:
        return PoolInputs(settings, given, pool)
    if settings.teacher != RunSettings.teacher:
        log.warning("The teacher has nothing to label, as data.unlabelled is empty")
    return Inputs(settings, given)


class PoolInputs(Inputs):
    """Also has the `pool`, and the `saved_teacher` unless the run is to train one."""

    def __init__(
        self,
        settings: RunSettings,
        given: Splits | None = None,
        pool: Iterable[Example] | None = None,
    ) -> None:
        name, is_saved = settings.data.unlabelled, teacher.is_saved(settings.teacher)
        with located("teacher"):
            self.saved_teacher = teacher.saved_teacher(settings.teacher) if is_saved else None
        super().__init__(settings, given)
        if self.saved_teacher:
            with located(f"the teacher {settings.teacher}"):
                teacher.check_same_labels(self.saved_teacher, self.task)
        self._check_dev(self.splits_for_no_test() if given else self.splits())

        with located("data.unlabelled"):
            if pool is None:
                self.pool = read_pool(name, self._layout, self._check_text)
            else:
                self.pool = sample_pool(pool, name, self._check_text)
            if not self.new_rows([*self.whole.dev, *self.whole.test]):
                raise UserError(f"every text of {name} is a copy of a labelled row; add others")
        self._identities[PART] = hash_examples(self.pool.examples)
        if any(groups := [row.group for row in self.pool.examples]):
            self._identities[f"groups of {PART}"] = digest(groups)

        if self.saved_teacher:
            self._identities["teacher"] = folder.identify(settings.teacher)
            return
        with located("teacher"):
            theirs = self.teacher_inputs(teacher.teacher_settings(settings)).identities
        # What a shipped recipe stands for may change, and a stored run must still open.
        if settings.teacher.startswith(hub.PREFIX):
            self._identities["teacher"] = theirs["vectors"]
        elif "encoder" in theirs:
            self._identities["teacher"] = theirs["encoder"]

    def teacher_inputs(self, settings: RunSettings) -> Inputs:
        with _without_remarks():
            return Inputs(settings, self._as_read)

    def new_rows(self, scored: Sequence[Example]) -> list[Example]:
        """Returns the pool without copies of labelled rows.

        Rows that a split would keep with a `scored` row, by a text or a group, go with it.
        """

        def ties(row: Example) -> set[tuple[str, str]]:
            texts = row.texts if self.settings.data.split == "component" else row.texts[:1]
            return {("text", text_key(unmarked(text))) for text in texts} | {("group", row.group)}

        labelled = LearntRows().extended(itertools.chain(*self.whole))
        taken = {tie for row in scored for tie in ties(row)} - {("group", "")}
        rows = itertools.compress(self.pool.examples, ~labelled.has(self.pool.examples))
        return [row for row in rows if taken.isdisjoint(ties(row))]

    def fit_task(self, train: Sequence[Example]) -> Task:
        return super().fit_task([example for example in train if not example.by_teacher])

    def splits(self, with_test: bool = True) -> Splits:
        """A saved teacher may have learnt all but its own test rows, which dev then shares."""
        if not self.saved_teacher or self.settings.data.folds:
            return super().splits(with_test)
        if self.given.test:
            train, dev, test = self.splits_for_no_test()
            return Splits(train, dev, test if with_test else [])
        train, dev, test = super().splits()
        train, test = self._with_enough(train, test)
        has_chosen = self.saved_teacher.dev_rows.has(test, self.task.scores_by_query)
        dev = [*dev, *itertools.compress(test, has_chosen)]
        test = list(itertools.compress(test, ~has_chosen))
        if not self.given.dev and 2 * len(dev) < len(test) and clusters(test).any():
            halves = self.splitter.assign_folds(test, 2)
            dev += itertools.compress(test, halves == 1)
            test = list(itertools.compress(test, halves == 0))
        return Splits(train, dev, test if with_test else [])

    def splits_for_no_test(self) -> Splits:
        train, dev, test = super().splits_for_no_test()
        if self.saved_teacher and not self.given.dev:
            train, dev = self._with_enough(train, dev)
        return Splits(train, dev, test)

    def _with_enough(
        self, train: Sequence[Example], part: Sequence[Example]
    ) -> tuple[Sequence[Example], Sequence[Example]]:
        """Where a saved teacher has left few rows, a part takes them all, not a tenth of them."""
        is_short = 2 * HOLD_OUT * len(part) < len(self.given.train)
        if not (is_short and sum(not row.train_only for row in train) < len(train) / 4):
            return train, part
        train, spare = self.splitter.hold_out_all(train)
        return train, [*part, *spare]

    def prepare(self) -> Splits:
        rows = self.pool.examples
        if not self.saved_teacher:
            theirs = self.teacher_inputs(teacher.teacher_settings(self.settings))
            theirs.prepare()
            theirs.prepare_texts(rows)
        self.prepare_texts(rows)
        keep_pool(self.pool, self.settings.data.unlabelled, self._layout)
        return super().prepare()

    def _without_leaks(self, splits: Splits) -> Splits:
        """Rows that chose a saved teacher's epoch may be dev again, but may not be test."""
        splits, data = super()._without_leaks(splits), self.settings.data
        if not (saved := self.saved_teacher):
            return splits
        options = False, self.task.scores_by_query, data.whole_test, "the teacher"
        train, dev, test = without_learnt_rows(splits, saved.learnt, *options)
        _, _, test = without_learnt_rows(Splits([], [], test), saved.dev_rows, *options)
        if data.folds:
            train, _, _ = without_learnt_rows(Splits(train, [], []), saved.dev_rows, *options)
        return Splits(train, dev, test)

    def _check_dev(self, splits: Splits) -> None:
        if splits.dev:
            return
        cause = "the teacher has learnt them" if self.saved_teacher else "they are too few"
        raise UserError(
            f"learning from unlabelled rows needs labelled dev rows, and none can be held out, as "
            f"{cause}; add labelled rows, or give data.dev"
        )

    def _check_text(self, text: Text) -> None:
        self.parser.check_text(text)
        if self.saved_teacher:
            self.saved_teacher.parser.check_text(text)


@contextlib.contextmanager
def _without_remarks() -> Iterator[None]:
    """Silences what is logged of the labelled rows, which the student's inputs have said."""
    names = ("inputs.labels", "inputs.splits", "tasks")
    with contextlib.ExitStack() as stack:
        for logger in (logging.getLogger(f"depcnn_jax.{name}") for name in names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
