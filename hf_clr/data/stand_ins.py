"""The stand-ins that a model is taught to copy, and that `translate` puts in the place of what it must carry."""

# Most scripts write them alike, and a model that learns to copy them has learned nothing false, as it might of names.
NUMBERS = ("17", "23", "42", "35", "19", "28", "54", "61")
