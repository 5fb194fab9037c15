"""A parallel corpus: finding its files, cleaning, splitting and mixing."""
