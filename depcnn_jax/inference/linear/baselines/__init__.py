"""The linear baselines that the two papers compare themselves with."""
