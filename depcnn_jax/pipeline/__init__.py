"""The stages of a run, with no workdir: read the inputs, learn a model, and review it."""
