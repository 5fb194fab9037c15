"""Compare translations of one test set: their scores, their faults and a page that shows them."""
