"""Convert a model for CTranslate2, which serves it faster."""

import tempfile
from pathlib import Path
from typing import Any

from ..errors import UsageError, first_line, require_extra, unknown_name
from ..files import publish, read_json, remove, write_json
from ..models.loading import load_tokenizer
from .evaluation_sets import training_corpus
from .language_codes import apply_languages
from .loading import load_model, max_positions
from .profile import EXPORT_FILE, TextProfile

QUANTIZATIONS = ("float32", "int8")


def export(model: str | Path, output_dir: str | Path, *, quantization: str = "float32", **profile: Any) -> Path:
    """Write a CTranslate2 model with its tokenizer and settings, as `hf-clr export` does. LoRA is merged first."""
    require_extra("ctranslate2", "export", "Exporting")
    name, folder = str(model), Path(output_dir)
    if quantization not in QUANTIZATIONS:
        raise unknown_name("quantization", quantization, QUANTIZATIONS)
    if Path(name, EXPORT_FILE).is_file():
        raise UsageError(f"{name} is already an export. Name the run that it came from.")
    if folder.is_file() or (folder.is_dir() and any(folder.glob("[!_]*")) and not (folder / EXPORT_FILE).is_file()):
        raise UsageError(f"{folder} holds files that are not an export. Choose another --output_dir.")
    tokenizer, network = load_tokenizer(name), load_model(name)
    text = apply_languages(tokenizer, network.generation_config, TextProfile.load(name).updated(profile))
    _require_exportable(network)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="_partial-", dir=folder) as scratch:
        merged, draft = f"{scratch}/merged", Path(scratch, "export")
        network.config.decoder_start_token_id = network.generation_config.decoder_start_token_id
        network.save_pretrained(merged)
        tokenizer.save_pretrained(merged)
        try:
            _converter(merged, network.config.vocab_size).convert(str(draft), quantization=quantization)
        except (ValueError, NotImplementedError) as error:
            raise UsageError(f"CTranslate2 cannot convert {name}: {first_line(error)}.") from error
        tokenizer.save_pretrained(draft)
        network.generation_config.save_pretrained(draft)
        text.save(draft)
        facts = {"quantization": quantization, "max_positions": max_positions(network.config)}
        _move_in(draft, folder, facts | {"corpus": training_corpus(name)})
    return folder


def _move_in(draft: Path, folder: Path, facts: dict[str, Any]) -> None:
    """Replace an earlier export's files, and leave any others that have been put beside them."""
    files = sorted(path.name for path in draft.iterdir())
    earlier = read_json(folder / EXPORT_FILE)["files"] if (folder / EXPORT_FILE).is_file() else []
    for path in folder.iterdir():
        if path.name in earlier and path.name not in files:
            remove(path)
    for name in files:
        publish(draft / name, folder / name)
    write_json(folder / EXPORT_FILE, facts | {"files": files})


def _converter(folder: str, vocab_size: int) -> Any:
    from ctranslate2.converters import TransformersConverter

    class Converter(TransformersConverter):
        def load_tokenizer(self, *args: Any, **kwargs: Any) -> Any:
            tokenizer = super().load_tokenizer(*args, **kwargs)
            # M2M100 keeps its language codes outside its vocabulary, where the converter no longer finds them.
            if codes := getattr(tokenizer, "lang_token_to_id", None):
                vocabulary = tokenizer.get_vocab() | codes
                tokenizer.get_vocab, tokenizer.num_madeup_words = vocabulary.copy, vocab_size - len(vocabulary)
            return tokenizer

    return Converter(folder)


def _require_exportable(network: Any) -> None:
    config = network.config
    if config.model_type == "marian":
        start = network.get_decoder().embed_tokens.weight[config.pad_token_id]
        if config.pad_token_id != config.vocab_size - 1 or start.any():
            raise UsageError(
                "CTranslate2 needs Marian's <pad> embedding to be the last and all zeros, and this model's is not, so "
                "its translations would change. Models that hf_clr trains keep it so."
            )
