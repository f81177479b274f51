"""Linear models: the baselines, and the members that `blend` joins with a network."""
