"""Translation: parallel corpora, vocabularies, training runs, decoding, scoring and export."""
