"""Parses the quickstart's questions again, after their `# text` or `# label` lines are edited.

python tools/data/parse_quickstart.py
"""

from pathlib import Path

import conllu

import depcnn_jax

PATH = Path(depcnn_jax.__file__).parent / "inputs" / "quickstart.conllu"
PARSER = "spacy:en_core_web_lg"
CREDIT = (
    "# Questions written and labelled by a language model for depcnn_jax.\n"
    "# Trees by spaCy's en_core_web_lg, uncorrected.\n\n"
)


def main() -> None:
    blocks = conllu.parse(PATH.read_text(encoding="utf-8"))
    questions = [block.metadata for block in blocks if "text" in block.metadata]
    trees = depcnn_jax.parse([question["text"] for question in questions], PARSER)
    lines = []
    for question, tree in zip(questions, trees, strict=True):
        lines += [f"# text = {question['text']}", f"# label = {question['label']}"]
        nodes = zip(tree.words, tree.tags, tree.parents, tree.relations, strict=True)
        for number, (word, tag, head, relation) in enumerate(nodes, 1):
            lines.append(f"{number}\t{word}\t_\t{tag}\t_\t_\t{head + 1}\t{relation}\t_\t_")
        lines.append("")
    PATH.write_text(CREDIT + "\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
