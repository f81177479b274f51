"""The three tasks, and what sets each apart."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Task:
    """A kind of example.

    Attributes:
        name: The value of the config key `task`.
        roles: What each text of an example is called, as a column and in predictions.
        encoders: How many encoders the texts are divided among.
        goals: The dev scores that can pick the best epoch. The first is the task's main score.
        use: Which commands take a model of this task, for messages.
    """

    name: str
    roles: tuple[str, ...]
    encoders: int
    goals: tuple[str, ...]
    use: str

    @property
    def goal(self) -> str:
        return self.goals[0]

    @property
    def pairs(self) -> bool:
        return len(self.roles) == 2


CLASSIFY = Task(
    "classify",
    ("text",),
    encoders=1,
    goals=("accuracy", "f1", "likelihood"),
    use="classifies single texts, with `predict` or as the --classifier of `answer`",
)
DUPLICATES = Task(
    "duplicates",
    ("text1", "text2"),
    encoders=1,
    goals=("accuracy", "f1", "likelihood"),
    use="finds duplicates: in pairs with `predict`, and in single texts with `answer` or `dedupe`",
)
RANK = Task(
    "rank",
    ("query", "candidate"),
    encoders=2,
    goals=("map", "mrr", "likelihood"),
    use="ranks candidates, with `predict` on rows of a query and a candidate",
)
TASKS = {task.name: task for task in (CLASSIFY, DUPLICATES, RANK)}

PAIR_CLASSES = ("0", "1")
