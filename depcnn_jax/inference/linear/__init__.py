"""Linear models: their features, their classifiers, and the fitted component."""
