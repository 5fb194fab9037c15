"""`hf-clr serve`: LibreTranslate's HTTP API. Only `app` and `bodies` need the `serve` extra."""
