"""The techniques of the automatic recipe. A new one is a file here, and a line in `auto/table.py`.

A technique only chooses the values of training arguments. It sees the run's workload and the user's settings, and never
another technique's choices. What an argument does is written once, for users and plans alike: it is declared in
`trainer/arguments.py`, and acts in `trainer/model_start.py`, `trainer/transforms/` or `trainer/loss.py`.
"""
