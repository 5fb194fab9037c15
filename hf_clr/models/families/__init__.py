"""One description of each family of models. `table.py` finds the one for a model or for a tokenizer."""
