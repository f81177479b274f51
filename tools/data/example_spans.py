"""Writes the made-up files of docs/spans.md into the current folder.

Each sentence stands on several rows with different labels, so only the marks can tell them apart.
"""

import csv
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

THINGS = ("soup", "ice cream", "waiter", "music", "wine", "pizza", "terrace", "coffee", "salad")
OPINIONS = {
    "positive": ("lovely", "superb", "great", "excellent"),
    "negative": ("awful", "dreadful", "poor", "terrible"),
}
EVENTS = ("storm", "outage", "leak", "fire", "delay", "flood", "strike", "shortage", "crash")
NEW_REVIEWS = """id,text
1,The ice cream was superb but the waiter was awful.
2,We went there on Friday.
"""


def reviews(sentences: int = 150, seed: int = 0) -> list[tuple[str, str, str]]:
    """Returns rows of a text, the words of its span, and what the text says of those."""
    rng, rows = random.Random(seed), []
    for _ in range(sentences):
        things, labels = rng.sample(THINGS, 2), rng.sample(sorted(OPINIONS), 2)
        first, second = (rng.choice(OPINIONS[label]) for label in labels)
        text = f"The {things[0]} was {first} but the {things[1]} was {second}."
        rows += [(text, thing, label) for thing, label in zip(things, labels, strict=True)]
    return rows


def incidents(sentences: int = 100, seed: int = 0) -> list[tuple[str, str]]:
    """Returns rows of a text with two tagged events, and how the first is related to the second."""
    rng, rows = random.Random(seed), []
    for _ in range(sentences):
        events = rng.sample(EVENTS, 3)
        verb = rng.choice(("caused", "triggered", "led to"))
        for first, second, label in ((0, 1, "causes"), (1, 0, "is caused by"), (1, 2, "Other")):
            words = list(events)
            words[first], words[second] = f"<e1>{events[first]}</e1>", f"<e2>{events[second]}</e2>"
            rows.append((f"The {words[0]} {verb} the {words[1]} before the {words[2]}.", label))
    return rows


def _write(name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def main() -> None:
    _write("reviews.csv", ("text", "span", "label"), reviews())
    _write("incidents.csv", ("text", "label"), incidents())
    Path("new_reviews.csv").write_text(NEW_REVIEWS, "utf-8")
    Path("terms.txt").write_text("\n".join(THINGS) + "\n", "utf-8")


if __name__ == "__main__":
    main()
