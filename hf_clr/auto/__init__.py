"""The automatic recipe: facts go in, and a plan comes out. Nothing here reads, times or trains.

Start at `table.py`, which lists the techniques. `workload.py` has the arithmetic that they share.
"""
