"""Convert a model for CTranslate2, which serves it faster."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any, Literal, Unpack, get_args

from ...config.values import resolve
from ...errors import UsageError, first_line, require_extra, unknown_name
from ...keywords import ProfileKeywords
from ...models.loading import load_tokenizer
from ...storage.files import read_json, write_json
from ...storage.manifest import EXPORT_FILE
from ...storage.ownership import OwnedFiles, output_folder
from .decoding.engine import cache_width
from .decoding.options import TextOptions
from .lineage import trained_on
from .models.language_codes import apply_languages
from .models.model_files import is_export, load_profile
from .models.pretrained import load_model, max_positions, start_token, vocab_size
from .models.prompts import apply_prompt

Quantization = Literal["float32", "float16", "int8", "int8_float16"]
QUANTIZATIONS = get_args(Quantization)
# The converter reads this from a config, where only those that were saved long ago still have it.
_NORMALIZES_BEFORE = {"bart": False, "mbart": True, "pegasus": True}


def export(
    model: str | Path,
    output_dir: str | Path,
    *,
    quantization: Quantization = "float32",
    **profile: Unpack[ProfileKeywords],
) -> Path:
    """Write a CTranslate2 model with its tokenizer and settings, as `hf-clr export` does. LoRA is merged first.

    Args:
        model: A run's folder, a checkpoint or a Hub id.
        output_dir: A new or empty folder, or an earlier export, of which only the files that hf-clr wrote are replaced.
        quantization: The type of the stored weights. `float16` and `int8_float16` are for a GPU.
        **profile: Languages and preparation, as for `Translator.load`. They are stored with the export.

    Returns:
        The export's folder, which `translate`, `score` and `evaluate` take as they take a run.

    Example:
        ```python
        served = hf_clr.export("out/demo", "served", quantization="int8")
        ```
    """
    require_extra("ctranslate2", "export", "Exporting")
    options = resolve(profile, TextOptions)
    name, folder = str(model), output_folder(output_dir)
    if quantization not in QUANTIZATIONS:
        raise unknown_name("quantization", quantization, QUANTIZATIONS)
    if is_export(name):
        raise UsageError(f"{name} is already an export. Name the run that it came from.")
    files = OwnedFiles(folder, "export")
    earlier = files.recorded()
    if not earlier and any(folder.glob("[!_.]*")):
        raise UsageError(f"{folder} holds files that are not an export. Choose another --output_dir.")
    tokenizer, text, network = load_tokenizer(name), load_profile(name).in_use(options), load_model(name)
    has_encoder = network.config.is_encoder_decoder
    if not has_encoder:
        text = apply_prompt(tokenizer, network.generation_config, text)
    if not text.directions:  # Those are chosen among when the export translates.
        text = apply_languages(tokenizer, network.generation_config, text, vocab_size(network))
    _require_exportable(network)
    facts: dict[str, Any] = {"quantization": quantization, "max_positions": max_positions(network.config)}
    facts |= {"cache_width": cache_width(network.config), "has_encoder": has_encoder}
    with files.writing() as draft:
        try:
            _converter(network, tokenizer, draft)(str(draft), quantization=quantization, force=True)
        except (ValueError, NotImplementedError, AttributeError, KeyError) as error:
            raise UsageError(f"CTranslate2 cannot convert {name}: {first_line(error)[:200]}.") from error
        converted = read_json(draft / "config.json")
        # A tokenizer may lack these. CTranslate2 does not use them, but will not open without.
        fillers = {name: converted["eos_token"] for name in ("bos_token", "unk_token") if converted[name] is None}
        write_json(draft / "config.json", converted | fillers)
        tokenizer.save_pretrained(draft)
        network.generation_config.save_pretrained(draft)
        text.save(draft)
        if learned := trained_on(name):
            learned.save(draft)
        written = sorted(path.name for path in draft.iterdir())
        write_json(draft / EXPORT_FILE, facts | {"files": written})
        files.check([*written, EXPORT_FILE])
    files.delete({*earlier} - {*written, EXPORT_FILE})
    return folder


def _converter(network: Any, tokenizer: Any, scratch: Path) -> Callable[..., Any]:
    """It reads the config from `scratch`, and takes the weights and the tokenizer as they are in memory."""
    from ctranslate2.converters import TransformersConverter

    config = network.config
    if config.is_encoder_decoder:
        config.decoder_start_token_id = start_token(network.generation_config)
    config.tokenizer_class = type(tokenizer).__name__  # It tells the converter mBART-50 from mBART-25.
    if config.model_type in _NORMALIZES_BEFORE:
        config.normalize_before, config.normalize_embedding = (
            _NORMALIZES_BEFORE[config.model_type],
            config.model_type != "pegasus",
        )
    config.to_json_file(scratch / "config.json")

    class Converter(TransformersConverter):
        def load_model(self, *args: Any, **kwargs: Any) -> Any:
            return network

        def load_tokenizer(self, *args: Any, **kwargs: Any) -> Any:
            # M2M100 keeps its language codes outside its vocabulary, where the converter no longer finds them.
            if not (codes := getattr(tokenizer, "lang_token_to_id", None)):
                return tokenizer
            whole, vocabulary = copy(tokenizer), tokenizer.get_vocab() | codes
            whole.get_vocab, whole.num_madeup_words = vocabulary.copy, config.vocab_size - len(vocabulary)
            return whole

    return Converter(str(scratch)).convert


def _require_exportable(network: Any) -> None:
    config = network.config
    if config.model_type == "marian":
        if config.encoder_attention_heads != config.decoder_attention_heads:
            raise UsageError("CTranslate2 needs as many attention heads in the decoder as in the encoder.")
        start = network.get_decoder().embed_tokens.weight[config.pad_token_id]
        if config.pad_token_id != config.vocab_size - 1 or start.any():
            raise UsageError(
                "CTranslate2 needs Marian's <pad> embedding to be the last and all zeros, and this model's is not, so "
                "its translations would change. Models that hf_clr trains keep it so."
            )
