"""From labelled examples to a fitted model and its scores, with no workdir."""
