"""Translate with a transformers model or its CTranslate2 export: raw text in, plain text out."""
