"""Finding duplicates among many texts: answers from solved questions, and groups of duplicates."""
