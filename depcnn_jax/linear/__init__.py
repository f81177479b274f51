"""Linear models: the baselines, and the members that `blend` joins with a network."""

# Named apart from their table, since scikit-learn takes a second to import.
BASELINES = (
    "svm",
    "svm_tags",
    "svm_tfidf",
    "svm_chars",
    "naive_bayes",
    "paragraph_vectors",
    "word_count",
)
