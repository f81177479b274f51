"""Linear models that a network is held against. They take the same data, and save no model."""

# Named apart from their table, since scikit-learn takes a second to import.
BASELINES = ("svm", "svm_tags", "svm_tfidf", "naive_bayes", "paragraph_vectors", "word_count")
