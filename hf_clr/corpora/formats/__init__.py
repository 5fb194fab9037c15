"""The file formats of parallel text. `readers` has their table."""
