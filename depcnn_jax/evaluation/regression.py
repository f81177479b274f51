"""Scores for predicted numbers."""

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, " examples"]


def regression_scores(predicted: Values, truth: Values) -> dict[str, float]:
    """Returns `pearson`, `spearman`, `r2` and `mae`. A correlation with a constant is 0."""
    from scipy.stats import rankdata  # Slow to import.

    errors = predicted - truth
    return {
        "pearson": float(pearson_pseudo_values(predicted, truth).mean()),
        "spearman": float(pearson_pseudo_values(rankdata(predicted), rankdata(truth)).mean()),
        "r2": float(1 - np.mean(errors**2) / truth.var()) if np.ptp(truth) else 0.0,
        "mae": float(np.abs(errors).mean()),
    }


def pearson_pseudo_values(first: Values, second: Values) -> Values:
    """Returns the correlation plus each example's influence on it, for tests of a mean."""
    if not (np.ptp(first) and np.ptp(second)):
        return np.zeros(len(first))
    x, y = ((values - values.mean()) / values.std() for values in (first, second))
    return x * y + np.mean(x * y) * (1 - (x**2 + y**2) / 2)
