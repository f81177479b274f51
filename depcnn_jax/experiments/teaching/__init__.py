"""Learning from unlabelled rows: a teacher labels them, and the config's model learns those too."""
