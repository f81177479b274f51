"""From labelled examples to splits and packed batches."""
