"""Writes the sets that the studies derive from others, or generate, into runs/sets.

    python tools/data/derived_sets.py

Those from xSID and HINT3 are written if runs/xsid and runs/hint3_sofmattress have their files.
"""

import csv
import random
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from depcnn_jax import Example, Tree
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.inputs.splits import Splits, Splitter
from depcnn_jax.inputs.text.marks import unmarked
from depcnn_jax.trees.tree import Text, as_string

FOLDER = Path("runs", "sets")
FEW_ROWS, SPAN_ROWS = 400, 1000
CONTRAST = re.compile(r"\b(but|not|no|never|nothing|neither|nor|without)\b|n't", re.IGNORECASE)

NOUNS = {
    "person": ["farmer", "doctor", "girl", "boy", "teacher", "pilot", "nurse", "baker"],
    "animal": ["dog", "cat", "fox", "horse", "goat", "wolf", "bear", "rabbit"],
}
VERBS = ["followed", "watched", "liked", "found", "pushed", "carried", "visited", "greeted"]
# Each part's rows, and how many relative clauses may be nested in a sentence.
ROLE_PARTS = {"train": (800, (0, 1, 2)), "dev": (150, (0, 1, 2)), "test": (300, (3, 4))}


def write_conllu(name: str, rows: Iterable[tuple[Text, str]]) -> None:
    """A text that is only words gets no heads, and keeps its words under any parser."""
    lines = []
    for text, label in rows:
        lines.append(f"# label = {label}")
        nodes = [(word, "_", "_") for word in as_string(text).split(" ")]
        if isinstance(text, Tree):
            nodes = [
                *zip(text.words, (str(h + 1) for h in text.parents), text.relations, strict=True)
            ]
        lines += [f"{n}\t{w}\t_\t_\t_\t_\t{h}\t{r}\t_\t_" for n, (w, h, r) in enumerate(nodes, 1)]
        lines.append("")
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}.conllu").write_text("\n".join([*lines, ""]), "utf-8")


def write_subset(name: str, source: str, is_kept: Callable[[dict[str, str]], bool]) -> None:
    if not (path := Path("runs", source)).exists():
        return
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(filter(is_kept, csv.DictReader(file)))
    with (FOLDER / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])


def write_span_sample(name: str) -> None:
    """Draws whole sentences of a set's training part, each with all the rows that mark it."""
    examples = load_examples(f"tfds:{name}", "train", Layout())
    sentences = list(dict.fromkeys(unmarked(example.text) for example in examples))
    random.Random(0).shuffle(sentences)
    places = {sentence: place for place, sentence in enumerate(sentences)}
    drawn = sorted(examples, key=lambda example: places[unmarked(example.text)])[:SPAN_ROWS]
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / f"{name}_{SPAN_ROWS}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((e.text, e.label) for e in drawn)])


def as_words(examples: Iterable[Example]) -> list[tuple[Text, str]]:
    texts = ((example.text, example.label) for example in examples)
    return [(text.tokens if isinstance(text, Tree) else text, label) for text, label in texts]


def trec_splits() -> Splits:
    """The parts that the config `trec` has."""
    train, test = (load_examples("tfds:trec", part, Layout()) for part in ("train", "test"))
    return Splitter(0).fill(Splits(train, [], test))


def who_chased_whom(rng: random.Random, nesting: Sequence[int]) -> tuple[Tree, str]:
    """Nests relative clauses in the subject. The label is the agent and the patient of "chased".

    "the fox that the nurse that the cat liked chased found the boy ." has person-animal.
    """
    nodes: list[list] = []  # Each word, its head and its relation, which are named as spaCy's are.
    labels: dict[int, str] = {}  # For each verb.

    def add(word: str, relation: str, head: int = -1) -> int:
        nodes.append([word, head, relation])
        return len(nodes) - 1

    def phrase(depth: int, relation: str) -> tuple[int, str]:
        kind = rng.choice([*NOUNS])
        add("the", "det", len(nodes) + 1)
        noun = add(rng.choice(NOUNS[kind]), relation)
        if depth and rng.random() < 0.75:  # "that the cat liked", which parts a noun from its verb.
            that = add("that", "dobj")
            inner, other = phrase(depth - 1, "nsubj")
            clause(add("", "relcl", noun), that, inner, label=f"{other}-{kind}")
        elif depth:  # "that liked the cat"
            that, verb = add("that", "nsubj"), add("", "relcl", noun)
            inner, other = phrase(depth - 1, "dobj")
            clause(verb, that, inner, label=f"{kind}-{other}")
        return noun, kind

    def clause(verb: int, *dependents: int, label: str) -> None:
        nodes[verb][0], labels[verb] = rng.choice(VERBS), label
        for node in dependents:
            nodes[node][1] = verb

    (subject, agent), root = phrase(rng.choice(nesting), "nsubj"), add("", "ROOT")
    target, patient = phrase(0, "dobj")
    clause(root, subject, target, add(".", "punct"), label=f"{agent}-{patient}")
    chased = rng.choice(sorted(labels))
    nodes[chased][0] = "chased"
    words, parents, relations = zip(*nodes, strict=True)
    return Tree(words, parents, relations), labels[chased]


def main() -> None:
    rng, (train, dev, _) = random.Random(0), trec_splits()
    write_conllu("trec_dev", as_words(dev))
    write_conllu("trec_few", as_words(rng.sample([*train], FEW_ROWS)))
    for part, (rows, nesting) in ROLE_PARTS.items():
        write_conllu(f"roles_{part}", [who_chased_whom(rng, nesting) for _ in range(rows)])
        sentences = load_examples("tfds:sst5", part, Layout())
        kept = (example for example in sentences if CONTRAST.search(as_string(example.text)))
        write_conllu(f"contrast_{part}", as_words(kept))
    for name in ("semeval2010", "mams"):
        write_span_sample(name)
    write_subset("xsid_english", "xsid/train.csv", lambda row: row["language"] == "en")
    hint3 = "hint3_sofmattress/test.csv"
    write_subset("hint3_in_scope", hint3, lambda row: row["label"] != "NO_NODES_DETECTED")


if __name__ == "__main__":
    main()
