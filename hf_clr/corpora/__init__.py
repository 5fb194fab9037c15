"""Parallel corpora: finding, reading, cleaning, holding out and mixing them. Nothing here knows of a run."""
