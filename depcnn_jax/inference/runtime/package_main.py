"""Predicts for each line of standard input. `--help` has the options."""

import importlib
import sys

from depcnn_jax.inference.runtime.command_line import main

if __name__ == "__main__":
    sys.exit(main(importlib.import_module(__package__)._model, __package__))
