"""Translate with a saved model. Start at `translator.py`. Nothing here knows of a run."""
