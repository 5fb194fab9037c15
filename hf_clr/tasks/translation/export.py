"""Convert a model for CTranslate2, which serves it faster."""

from pathlib import Path
from typing import Literal, Unpack, get_args

from ...config.values import resolve
from ...decoding.conversion import CONVERTER_ERRORS, ConversionProbe, convert, facts_of
from ...decoding.open_engine import engine_for
from ...decoding.options import TextOptions
from ...errors import UsageError, first_line, require_extra, unknown_name
from ...keywords import ProfileKeywords
from ...models.families.table import family_of
from ...models.loading import load_tokenizer
from ...models.model_files import is_export, load_profile
from ...models.pretrained import load_model
from ...models.token_tables import vocab_size
from ...models.tokenizing.language_codes import apply_languages
from ...models.tokenizing.prompts import apply_prompt
from ...storage.files import write_json
from ...storage.manifest import EXPORT_FILE
from ...storage.ownership import OwnedFiles, output_folder
from .export_checks import require_agreement, require_float16_range
from .lineage import trained_on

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

    The export is written only if it gives a few token sequences nearly the same log-probabilities as the original model
    does.

    Args:
        model: A run's folder, a checkpoint or a Hub id.
        output_dir: A new or empty folder, or an earlier export, of which only the files that hf-clr wrote are replaced.
        quantization: The type of the stored weights. The types whose names include `float16` or `bfloat16` are for a
            GPU. `float16` is refused for a model whose numbers would overflow it, such as T5 or Gemma.
        **profile: The model's languages and how its text is prepared, as for `Translator.load`. They are stored with
            the export.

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
    probe = ConversionProbe(network, tokenizer, engine_for(network, tokenizer))
    facts = {"quantization": quantization, **facts_of(network)}
    with files.writing() as draft:
        try:
            convert(network, whole_tokenizer, draft, quantization)
        except CONVERTER_ERRORS as error:
            raise UsageError(f"CTranslate2 cannot convert {name}: {first_line(error)[:_LONGEST_CAUSE]}.") from error
        tokenizer.save_pretrained(draft)
        network.generation_config.save_pretrained(draft)
        text.save(draft)
        learned = trained_on(name)
        if learned:
            learned.save(draft)
        written = sorted(path.name for path in draft.iterdir())
        write_json(draft / EXPORT_FILE, facts | {"files": written})
        require_agreement(probe, draft, tokenizer, quantization)
        files.check([*written, EXPORT_FILE])
    files.delete(set(earlier) - {*written, EXPORT_FILE})
    return folder
