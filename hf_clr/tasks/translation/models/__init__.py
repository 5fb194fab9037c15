"""A translation model with its vocabulary, its languages and its folder."""
