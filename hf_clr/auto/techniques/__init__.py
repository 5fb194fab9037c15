"""The techniques of the automatic recipe. A new one is a file here, and a line in `auto/table.py`."""
