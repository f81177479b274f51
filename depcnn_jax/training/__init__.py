"""Learning alone, with no file or signal: train state, step, epoch and early stopping."""
