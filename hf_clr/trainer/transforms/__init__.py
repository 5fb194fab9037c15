"""What is done to training pairs between the data set and the loss. `chain.py` has the order."""
