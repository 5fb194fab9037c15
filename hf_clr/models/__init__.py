"""Marian: its shapes, its repairs and its fast path. Nothing here knows a Trainer."""
