"""The trees of a file, for users' own code."""

import os
from typing import NamedTuple

from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree


class LabelledTree(NamedTuple):
    """A tree with its id and its label. Each is "" if the file gives none."""

    tree: Tree
    id: str
    label: str


def read_trees(
    path: str | os.PathLike, *, format: str = "", encoding: str = "utf-8", label: str = "label"
) -> list[LabelledTree]:
    """Reads a CoNLL-U or bracketed file.

    Args:
        path: The file, which may be gzipped.
        format: `conllu` or `trees`, if the extension does not tell.
        encoding: The file's encoding.
        label: The CoNLL-U comment that holds the label. A bracketed tree has its outer bracket's.
    """
    layout = Layout(renamed={"label": label}, encoding=encoding, format=format, prefix="")
    name = os.fspath(path)
    if layout.format_of(name) not in ("conllu", "trees"):
        raise UserError(f"{name} is not named as a file of trees; give format='conllu' or 'trees'")
    trees = []
    for example in read_examples(name, layout, need_labels=False):
        if not isinstance(example.text, Tree):
            raise UserError(f"{example.where}: the sentence has no heads; fill column 7")
        trees.append(LabelledTree(example.text, example.id, example.label))
    return trees
