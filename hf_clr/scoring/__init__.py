"""Scores of translations, and what they are worth. Nothing here knows of a run."""
