"""Schedules and optimizers. Nothing here knows our Trainer."""
