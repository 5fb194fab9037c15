"""Parallel corpora as they are distributed: finding the files, reading them, cleaning and splitting."""
