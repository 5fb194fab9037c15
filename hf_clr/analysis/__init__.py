"""Sweeps, reports, comparisons, landscapes and averages: what is done with several runs or checkpoints."""
