"""Writes the untidy questions.xlsx and new.csv of docs/classify.md into the current folder.

The questions are the quickstart's, which a language model wrote and labelled.
"""

from pathlib import Path

import openpyxl

import depcnn_jax
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.trees.tree import as_string

NEW = """id;Question
001;Where can I leave my bicycle?
002;Why was my card declined?
003;
004;Who do I ask how long it takes?
"""


def main() -> None:
    source = depcnn_jax.load_config("quickstart").data.train
    examples = read_examples(source, Layout(), need_labels=True)
    rows = [[as_string(example.text), example.label] for example in examples]
    rows[5][1], rows[9][1] = "Person ", ""
    rows += rows[:3]

    book = openpyxl.Workbook()
    book.active.append(["Exported for review"])
    sheet = book.create_sheet("Questions")
    for row in [["Questions by kind"], [], ["No.", "Question", "Kind "]]:
        sheet.append(row)
    for number, row in enumerate(rows, 1):
        sheet.append([number, *row])
    book.save("questions.xlsx")
    Path("new.csv").write_text(NEW, "utf-8-sig")


if __name__ == "__main__":
    main()
