"""Writes the sets that the studies derive from TREC, SST and Quora, or generate, into runs/sets.

python tools/derived_sets.py
"""

import random
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from depcnn_jax import Example, Tree
from depcnn_jax.data.sources import load_examples
from depcnn_jax.data.splits import Splits, Splitter
from depcnn_jax.files.reader import Layout
from depcnn_jax.text.tree import Text, as_string

FOLDER = Path("runs", "sets")
FEW_ROWS = 400
CONTRAST = re.compile(r"\b(but|not|no|never|nothing|neither|nor|without)\b|n't", re.IGNORECASE)

NOUNS = {
    "person": ["farmer", "doctor", "girl", "boy", "teacher", "pilot", "nurse", "baker"],
    "animal": ["dog", "cat", "fox", "horse", "goat", "wolf", "bear", "rabbit"],
}
VERBS = ["followed", "watched", "liked", "found", "pushed", "carried", "visited", "greeted"]
# Each part's rows, and how many relative clauses may lie between a subject and its verb.
ROLE_PARTS = {"train": (800, (0, 1, 2)), "dev": (150, (0, 1, 2)), "test": (300, (3, 4))}


def write_conllu(name: str, rows: Iterable[tuple[Text, str]]) -> None:
    """A text that is only words gets no heads, and keeps its words under any parser."""
    lines = []
    for text, label in rows:
        lines.append(f"# label = {label}")
        if isinstance(text, Tree):
            nodes = [
                *zip(text.words, (str(h + 1) for h in text.parents), text.relations, strict=True)
            ]
        else:
            nodes = [(word, "_", "_") for word in text]
        lines += [f"{n}\t{w}\t_\t_\t_\t_\t{h}\t{r}\t_\t_" for n, (w, h, r) in enumerate(nodes, 1)]
        lines.append("")
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}.conllu").write_text("\n".join([*lines, ""]), "utf-8")


def as_words(examples: Iterable[Example]) -> list[tuple[Text, str]]:
    texts = ((example.text, example.label) for example in examples)
    return [(text.tokens if isinstance(text, Tree) else text, label) for text, label in texts]


def trec_splits() -> Splits:
    """The parts that the config `trec` has."""
    train, test = (load_examples("tfds:trec", part, Layout()) for part in ("train", "test"))
    return Splitter(0).fill(Splits(train, [], test))


def who_chased_whom(rng: random.Random, nesting: Sequence[int]) -> tuple[Tree, str]:
    """Joins two clauses, of which one has the verb "chased". The label is its agent and patient.

    "the fox that liked the nurse was chased by the boy and the cat found the goat": person-animal
    """
    nodes: list[list] = []  # Each word, its head and its relation, which are named as spaCy's are.

    def add(word: str, relation: str, head: int = -1) -> int:
        nodes.append([word, head, relation])
        return len(nodes) - 1

    def noun(relation: str, head: int = -1) -> tuple[int, str]:
        kind = rng.choice([*NOUNS])
        add("the", "det", len(nodes) + 1)
        return add(rng.choice(NOUNS[kind]), relation, head), kind

    def clause(verb: str, relation: str, head: int) -> tuple[int, str]:
        is_passive = rng.random() < 0.5
        subject, first = noun("nsubjpass" if is_passive else "nsubj")
        modified = subject
        for _ in range(rng.choice(nesting)):
            add("that", "nsubj", len(nodes) + 1)
            modified, _ = noun("dobj", add(rng.choice(VERBS), "relcl", modified))
        if is_passive:
            add("was", "auxpass", len(nodes) + 1)
        nodes[subject][1] = root = add(verb, relation, head)
        _, second = noun("pobj", add("by", "agent", root)) if is_passive else noun("dobj", root)
        return root, f"{second}-{first}" if is_passive else f"{first}-{second}"

    verbs = rng.sample(["chased", rng.choice(VERBS)], 2)
    root, first = clause(verbs[0], "ROOT", -1)
    add("and", "cc", root)
    _, second = clause(verbs[1], "conj", root)
    add(".", "punct", root)
    return Tree(*zip(*nodes, strict=True)), first if verbs[0] == "chased" else second


def main() -> None:
    rng, (train, dev, _) = random.Random(0), trec_splits()
    write_conllu("trec_dev", as_words(dev))
    write_conllu("trec_few", as_words(rng.sample([*train], FEW_ROWS)))
    for part, (rows, nesting) in ROLE_PARTS.items():
        write_conllu(f"roles_{part}", [who_chased_whom(rng, nesting) for _ in range(rows)])
        sentences = load_examples("tfds:sst5", part, Layout())
        kept = (example for example in sentences if CONTRAST.search(as_string(example.text)))
        write_conllu(f"contrast_{part}", as_words(kept))


if __name__ == "__main__":
    main()
