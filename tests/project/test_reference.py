"""The public interface is what docs/reference.md lists. A released entry may only be added to."""

import inspect
import re

import pytest
from helpers import ROOT

import depcnn_jax
from depcnn_jax.commands import COMMANDS
from depcnn_jax.experiments.config.loading import shipped_configs
from depcnn_jax.experiments.config.recipes import RECIPES
from depcnn_jax.inference.explaining.explanations import Explanations
from depcnn_jax.inference.model import Model
from depcnn_jax.main import help_text
from depcnn_jax.transformer.pretrained import Pretrained

PAGE = (ROOT / "docs" / "reference.md").read_text("utf-8")
PYTHON, COMMAND_LINE = (PAGE.split("\n## ")[number] for number in (1, 2))
ENTRIES = [
    entry
    for cell in re.findall(r"^\| (`.*?`) \|", PYTHON, re.MULTILINE)
    for entry in re.findall(r"`([\w.]+)(\(.*?\))?`", cell)
]
RETURNED = {"Model": Model, "Explanations": Explanations, "Pretrained": Pretrained}


def test_the_page_lists_every_exported_name_and_no_other():
    assert {name.split(".")[0] for name, _ in ENTRIES} == {*depcnn_jax.__all__, *RETURNED}


@pytest.mark.parametrize(("name", "arguments"), ENTRIES)
def test_an_entry_is_as_listed(name, arguments):
    first, _, member = name.partition(".")
    owner = RETURNED.get(first) or getattr(depcnn_jax, first)
    if member and not arguments:
        assert hasattr(owner, member) or any(
            member in inspect.get_annotations(kind) for kind in owner.__mro__
        )
    elif not arguments:
        assert issubclass(owner, ValueError)
    else:
        parameters = inspect.signature(getattr(owner, member) if member else owner).parameters
        flax = ("parent", "name") if "parent" in parameters else ()
        listed = [p for key, p in parameters.items() if key not in ("self", *flax)]
        assert str(inspect.Signature([p.replace(annotation=p.empty) for p in listed])) == arguments


def test_the_commands_take_the_listed_flags():
    text = COMMAND_LINE
    for group, flags in re.findall(r"^- T(he \w+ flags): (.*)", COMMAND_LINE, re.MULTILINE):
        text = text.replace(f"t{group}", flags)
    rows = re.findall(r"^\| `(\w+)`.*?\|(.*?)\|(.*?)\|$", text, re.MULTILINE)
    listed = {name: [set(re.findall(r"--(\w+)", cell)) for cell in row] for name, *row in rows}
    assert listed == {name: [set(c.required), set(c.optional)] for name, c in COMMANDS.items()}


def test_the_configs_and_recipes_are_those_that_the_manual_and_the_help_name():
    page = (ROOT / "docs" / "configuration.md").read_text("utf-8")
    tables = page[page.index("## Configs") : page.index("## Keys")]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE))
    names = {*shipped_configs(), *RECIPES}
    assert set(re.findall(r"`(\w+)`", cells)) == names
    assert names <= set(re.findall(r"\w+", help_text()))
