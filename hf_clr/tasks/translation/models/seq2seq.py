"""Load a sequence-to-sequence model from a folder or the Hub, with the settings that it decodes by."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModelForSeq2SeqLM

from ....config.declaring import BEAMS, COUNT, COUNT_OR_ZERO, POSITIVE, Range
from ....errors import UsageError, require_extra
from ....models.loading import damaged, explained, find_file, load_tokenizer, load_weights, read_settings
from ....models.marian import MAX_POSITIONS
from ....models.weights import weights_fingerprint
from ....storage.manifest import ADAPTER_FILE, BASE_FILE, GENERATION_FILE, PROFILE_FILE

# Lengths that nobody chose: `generate`'s default, which old config.json files spell out, and fairseq's, which NLLB,
# M2M100 and mBART-50 were converted with.
_STOCK_MAX_LENGTH, _FAIRSEQ_MAX_LENGTH = 20, 200
_FROM_FAIRSEQ = ("m2m_100", "nllb-moe", "mbart")
_GENERATION_RANGES = {
    "num_beams": BEAMS,
    "length_penalty": Range(),
    **dict.fromkeys(("max_length", "max_new_tokens"), COUNT),
    **dict.fromkeys(("repetition_penalty", "top_p"), POSITIVE),
    **dict.fromkeys(("min_length", "no_repeat_ngram_size", "top_k"), COUNT_OR_ZERO),
}
_GENERATION_TOKENS = ("decoder_start_token_id", "eos_token_id", "forced_bos_token_id", "forced_eos_token_id")


def load_model(name: str, dropout: float | None = None) -> Any:
    """In float32, with any LoRA adapters merged in."""
    with explained(name):
        if (Path(name) / ADAPTER_FILE).is_file():
            return _load_merged(Path(name), dropout)
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if not config.is_encoder_decoder:
        raise UsageError(f"{name} is not a sequence-to-sequence model: its type is {config.model_type}.")
    if dropout is not None:
        setattr(config, "dropout_rate" if hasattr(config, "dropout_rate") else "dropout", dropout)
    stored, is_ours = read_settings(name, GENERATION_FILE), find_file(name, PROFILE_FILE) is not None
    if is_ours and stored is None:
        raise UsageError(f"{name} has lost its {GENERATION_FILE}, which says how it translates.")
    model = load_weights(AutoModelForSeq2SeqLM, name, config)
    generation = model.generation_config
    check_generation(
        generation, Path(name, GENERATION_FILE if stored is not None else "config.json"), config.vocab_size
    )
    unchosen = [None, *[_STOCK_MAX_LENGTH] * (stored is None)]
    unchosen += [_FAIRSEQ_MAX_LENGTH] * (config.model_type in _FROM_FAIRSEQ and not is_ours)
    if generation.max_length in unchosen:
        generation.max_length = max_positions(config)
    return model


def check_generation(generation: Any, path: Path, vocab_size: int) -> None:
    """Refuse stored settings that cannot decode, and give the limit on length one name."""
    token = Range(at_least=0, below=vocab_size, whole=True)
    for name, within in (_GENERATION_RANGES | dict.fromkeys(_GENERATION_TOKENS, token)).items():
        value = getattr(generation, name)
        for number in value if isinstance(value, list) and name.endswith("eos_token_id") else [value]:
            if number is not None and (number not in within or (within.whole and not isinstance(number, int))):
                raise damaged(path, f"{name} must be {within}, not {value!r:.40}")
    if generation.eos_token_id is None or start_token(generation) is None:
        raise damaged(path, "it names no token to start or to end a translation with")
    if generation.max_new_tokens:
        generation.max_length, generation.max_new_tokens = generation.max_new_tokens + 1, None


def start_token(generation: Any) -> int:
    return generation.bos_token_id if generation.decoder_start_token_id is None else generation.decoder_start_token_id


def max_positions(config: Any) -> int:
    return getattr(config, "max_position_embeddings", None) or MAX_POSITIONS


def add_lora(model: Any, rank: int, new_tokens: Sequence[int] = ()) -> Any:
    """The embeddings of `new_tokens` are trained too."""
    require_extra("peft", "lora", "lora_rank")
    from peft import LoraConfig, get_peft_model

    rows = {"trainable_token_indices": [*new_tokens]} if new_tokens else {}
    adapters = LoraConfig(task_type="SEQ_2_SEQ_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear", **rows)
    return get_peft_model(model, adapters)


def require_base(checkpoint: Path, name: str, fingerprint: str) -> None:
    """Adapters and a vocabulary mean nothing on another model than the one that the checkpoint's run began from."""
    if (read_settings(checkpoint, BASE_FILE) or {}).get("weights", fingerprint) != fingerprint:
        raise UsageError(
            f"{name} has changed since {checkpoint} was trained from it. Restore it, or use the run's final model."
        )


def _load_merged(folder: Path, dropout: float | None) -> Any:
    require_extra("peft", "lora", "A LoRA checkpoint")
    from peft import PeftModel

    if not any((folder / f"adapter_model.{suffix}").is_file() for suffix in ("safetensors", "bin")):
        raise UsageError(f"{folder} has no adapter_model.safetensors or adapter_model.bin.")
    base_name = (read_settings(folder, ADAPTER_FILE) or {}).get("base_model_name_or_path")
    if not isinstance(base_name, str):
        raise damaged(folder / ADAPTER_FILE, "it names no base model")
    base = load_model(base_name, dropout)
    require_base(folder, base_name, weights_fingerprint(base))
    if (folder / "tokenizer_config.json").is_file() and (
        size := len(load_tokenizer(str(folder)))
    ) > base.config.vocab_size:
        base.resize_token_embeddings(size, mean_resizing=False)  # The adapters bring the new rows.
    with explained(str(folder), "adapters"), warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        return PeftModel.from_pretrained(base, folder).merge_and_unload().requires_grad_()
