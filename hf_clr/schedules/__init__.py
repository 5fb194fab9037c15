"""Cyclical schedules: the formulas, their sizing, a torch scheduler and a Trainer callback."""
