"""Muon, and what the range test knows of each kind of optimizer. Nothing here knows a Trainer."""
