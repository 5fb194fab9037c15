"""Translation, from a corpus as it is distributed to a scored and exported model."""
