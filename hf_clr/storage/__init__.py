"""Files on disk: writing them whole, whose they are, what a run's folder holds, and its older formats."""
