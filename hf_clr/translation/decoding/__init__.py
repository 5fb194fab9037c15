"""Translate with a transformers model or its CTranslate2 export: raw text in, plain text out."""

from .transformers_engine import TransformersEngine
from .translator import Translator, translate

__all__ = ["TransformersEngine", "Translator", "translate"]
