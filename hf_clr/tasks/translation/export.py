"""Convert a model for CTranslate2, which serves it faster."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

from ...config.values import resolve
from ...decoding.engine import cache_width
from ...decoding.options import TextOptions
from ...errors import UsageError, first_line, require_extra, unknown_name
from ...keywords import ProfileKeywords
from ...models.families.table import family_of
from ...models.kinds import max_positions
from ...models.loading import load_tokenizer
from ...models.model_files import is_export, load_profile
from ...models.pretrained import load_model, start_token
from ...models.token_tables import vocab_size
from ...models.tokenizing.language_codes import apply_languages
from ...models.tokenizing.prompts import apply_prompt
from ...storage.files import read_json, write_json
from ...storage.manifest import EXPORT_FILE
from ...storage.ownership import OwnedFiles, output_folder
from .export_checks import ExportProbe, require_float16_range
from .lineage import trained_on

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

Quantization = Literal["float32", "float16", "bfloat16", "int8", "int8_float16", "int8_bfloat16"]
QUANTIZATIONS = get_args(Quantization)
_LONGEST_CAUSE = 200


def export(
    model: str | Path,
    output_dir: str | Path,
    *,
    quantization: Quantization = "float32",
    **profile: Unpack[ProfileKeywords],
) -> Path:
    """Write a CTranslate2 model with its tokenizer and settings, as `hf-clr export` does. LoRA is merged first.

    The export is written only if it scores a few rows as the model does.

    Args:
        model: A run's folder, a checkpoint or a Hub id.
        output_dir: A new or empty folder, or an earlier export, of which only the files that hf-clr wrote are replaced.
        quantization: The type of the stored weights. Those with `float16` or `bfloat16` are for a GPU. `float16` is
            refused for a model whose numbers would overflow it, such as T5 or Gemma.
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
    name = str(model)
    folder = output_folder(output_dir)
    if quantization not in QUANTIZATIONS:
        raise unknown_name("quantization", quantization, QUANTIZATIONS)
    if is_export(name):
        raise UsageError(f"{name} is already an export. Name the run that it came from.")
    files = OwnedFiles(folder, "export")
    earlier = files.recorded()
    if not earlier and any(folder.glob("[!_.]*")):
        raise UsageError(f"{folder} holds files that are not an export. Choose another --output_dir.")
    tokenizer = load_tokenizer(name)
    text = load_profile(name).in_use(options)
    network = load_model(name)
    has_encoder = network.config.is_encoder_decoder
    if not text.directions:  # With several directions, one is chosen when the export translates.
        if not has_encoder:
            text = apply_prompt(tokenizer, network.generation_config, text)
        text = apply_languages(tokenizer, network.generation_config, text, vocab_size(network))
    if "float16" in quantization.split("_"):
        require_float16_range(network, quantization)
    whole_tokenizer = family_of(network).prepare_export(network, tokenizer)
    probe = ExportProbe(network, tokenizer)
    facts: dict[str, Any] = {
        "quantization": quantization,
        "max_positions": max_positions(network.config),
        "cache_width": cache_width(network.config),
        "has_encoder": has_encoder,
    }
    with files.writing() as draft:
        try:
            _converter(network, whole_tokenizer, draft)(str(draft), quantization=quantization, force=True)
        except (ValueError, NotImplementedError, AttributeError, KeyError) as error:
            raise UsageError(f"CTranslate2 cannot convert {name}: {first_line(error)[:_LONGEST_CAUSE]}.") from error
        converted = read_json(draft / "config.json")
        # A tokenizer may lack these. CTranslate2 does not use them, but will not open without.
        fillers = {name: converted["eos_token"] for name in ("bos_token", "unk_token") if converted[name] is None}
        write_json(draft / "config.json", converted | fillers)
        tokenizer.save_pretrained(draft)
        network.generation_config.save_pretrained(draft)
        text.save(draft)
        learned = trained_on(name)
        if learned:
            learned.save(draft)
        written = sorted(path.name for path in draft.iterdir())
        write_json(draft / EXPORT_FILE, facts | {"files": written})
        probe.require_agreement(draft, quantization)
        files.check([*written, EXPORT_FILE])
    files.delete(set(earlier) - {*written, EXPORT_FILE})
    return folder


def _converter(network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", scratch: Path) -> Callable[..., Any]:
    """Return CTranslate2's conversion function for this model.

    It reads the config from `scratch`, and takes the weights and the tokenizer as they are in memory.
    """
    from ctranslate2.converters import TransformersConverter

    config = network.config
    if config.is_encoder_decoder:
        config.decoder_start_token_id = start_token(network.generation_config)
    config.to_json_file(scratch / "config.json")

    class Converter(TransformersConverter):
        def load_model(self, *args: Any, **kwargs: Any) -> Any:
            return network

        def load_tokenizer(self, *args: Any, **kwargs: Any) -> Any:
            return tokenizer

    return Converter(str(scratch)).convert
