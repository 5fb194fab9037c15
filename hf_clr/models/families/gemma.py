"""Gemma 2, Gemma 3 and TranslateGemma."""

from .family import Family, Float16


class Gemma(Family):
    """They were trained in bf16. All else about them is read from the model and its chat template."""

    model_types = ("gemma2", "gemma3", "gemma3_text")
    float16 = Float16.OVERFLOWS
