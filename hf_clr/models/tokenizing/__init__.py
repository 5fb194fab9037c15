"""From text to a model's input: vocabularies, language codes, prompts and new tokens."""
