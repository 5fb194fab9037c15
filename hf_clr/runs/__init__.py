"""Recipes and run folders, for any task. Reading a run needs no torch."""
