"""The small comparisons that the tests of `compare` share."""

SMALL = {"model.dim": 16, "model.filters": 16, "train.epochs": 2, "train.learning_rate": 0.01}
LINEAR = ["compare", "--config=quickstart", "--vary=recipe=svm,naive_bayes", "--workdir=out"]
