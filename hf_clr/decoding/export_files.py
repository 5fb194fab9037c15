"""Open an export. That imports no torch and, for a plain Marian, no transformers: they would take most of its start."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from ..errors import UsageError, require_extra
from ..models.generation_settings import check_generation
from ..models.loading import damaged, explained, load_tokenizer, read_settings
from ..models.model_files import export_facts
from ..models.tokenizing.marian_pieces import MarianPieces, is_plain_marian
from ..storage.manifest import GENERATION_FILE
from .ctranslate2_engine import CTranslate2Decoder, CTranslate2Engine, token_count

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class _StoredGeneration(SimpleNamespace):
    """A generation config as it is stored. As in transformers' own class, a setting that is not given is None."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)


def load_export_tokenizer(folder: str) -> "PreTrainedTokenizerBase":
    """Load an export's tokenizer by the class that saved it."""
    with explained(folder, "tokenizer"):
        settings = read_settings(folder, "tokenizer_config.json") or {}
        if is_plain_marian(settings):
            return MarianPieces(Path(folder), settings)
    import transformers

    kind = getattr(transformers, str(settings.get("tokenizer_class")), None)
    is_tokenizer = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedTokenizerBase)
    return load_tokenizer(folder, kind if is_tokenizer else None)


def open_export(folder: Path, tokenizer: "PreTrainedTokenizerBase", device: str | None) -> CTranslate2Engine:
    """Load an export with the engine that suits its kind of model. With no device named, a GPU is tried first."""
    require_extra("ctranslate2", "export", "An exported model")
    facts = export_facts(folder)
    kind = CTranslate2Engine if facts.get("has_encoder", True) else CTranslate2Decoder
    stored = read_settings(folder, GENERATION_FILE)
    if stored is None:
        raise UsageError(f"The export {folder} has lost its {GENERATION_FILE}. Export the model again.")
    generation = _StoredGeneration(**stored)
    vocab_size = token_count(tokenizer)
    check_generation(generation, folder / GENERATION_FILE, vocab_size, kind.has_encoder)
    engine = kind(folder, tokenizer, generation, facts, None if device == "auto" else device)
    for path in folder.glob("*vocabulary.json"):  # CTranslate2 would find out in the middle of a search.
        if len(json.loads(path.read_bytes())) < vocab_size // 2:
            raise damaged(path, "it lacks most of the tokens")
    return engine
