"""From bytes to records, for any task: finding a corpus, reading its files, and caching what is made from them."""
