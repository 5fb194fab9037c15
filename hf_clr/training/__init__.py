"""The trainers and their arguments. Each job that they add to the stock Trainer has a file here."""
