"""Load a sequence-to-sequence or decoder-only model from a folder or the Hub, with the settings that it decodes by."""

import warnings
from pathlib import Path

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    PreTrainedConfig,
    PreTrainedModel,
)

from ..errors import UsageError, require_extra
from ..storage.manifest import BASE_FILE, GENERATION_FILE, PROFILE_FILE
from .adapters import merge_adapters
from .families.table import family_of
from .generation_settings import check_generation
from .kinds import max_positions
from .loading import base_of, explained, find_file, load_tokenizer, load_weights, read_settings
from .stock_start import dropout_name
from .token_tables import resize_tables, vocab_size
from .weights import weights_fingerprint

# `generate`'s default, which old config.json files spell out, though nobody chose it.
_STOCK_MAX_LENGTH = 20
# A chat model's own settings sample, and keep it from repeating the names and numbers of its prompt.
_NOT_FOR_CHATTING = {"do_sample": False} | dict.fromkeys(
    ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "num_beams", "no_repeat_ngram_size")
)


def load_model(name: str, dropout: float | None = None) -> PreTrainedModel:
    """Load a model in float32, with any LoRA adapters merged in."""
    base = base_of(name)
    if base:
        return _load_merged(name, base, dropout)
    config, kind = _config_and_class(name)
    if not config.is_encoder_decoder and getattr(config, "output_router_logits", False):
        config.output_router_logits = False  # A mixture of experts cannot generate with its balancing loss on.
    if dropout is not None:
        setting = dropout_name(config)
        if not setting:
            raise UsageError(f"dropout cannot apply: {name} has none.")
        setattr(config, setting, dropout)
    stored = read_settings(name, GENERATION_FILE)
    is_ours = find_file(name, PROFILE_FILE) is not None
    if is_ours and stored is None:
        raise UsageError(f"{name} has lost its {GENERATION_FILE}, which says how it translates.")
    model = load_weights(kind, name, config)
    generation = model.generation_config
    if not (config.is_encoder_decoder or is_ours):
        vars(generation).update(_NOT_FOR_CHATTING)
    path = Path(name, GENERATION_FILE if stored is not None else "config.json")
    check_generation(generation, path, vocab_size(model), config.is_encoder_decoder)
    # A limit on length that nobody chose gives way to the model's number of positions.
    unchosen: list[int | None] = [None]
    if stored is None:
        unchosen.append(_STOCK_MAX_LENGTH)
    if not is_ours:
        unchosen.append(family_of(model).unchosen_max_length)
    if generation.max_length in unchosen:
        generation.max_length = max_positions(config)
    return model


def outline(name: str) -> PreTrainedModel:
    """Return the model on the meta device, for which no weight is fetched."""
    config, kind = _config_and_class(base_of(name) or name)
    with explained(name), torch.device("meta"):
        return kind.from_config(config, trust_remote_code=False)


def _config_and_class(name: str) -> tuple[PreTrainedConfig, type[AutoModelForSeq2SeqLM] | type[AutoModelForCausalLM]]:
    with explained(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.is_encoder_decoder:
        return config, AutoModelForSeq2SeqLM
    if config.model_type == "awd_lstm":
        raise UsageError(f"{name} is a language model of words (awd_lstm), and cannot translate.")
    # An encoder such as BERT has a causal class too, but was never trained as one.
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and getattr(config, "is_decoder", None) is not False
    if not (is_causal or any(each.endswith("ForCausalLM") for each in config.architectures or ())):
        raise UsageError(
            f"{name} is neither a sequence-to-sequence nor a decoder-only model: it is {config.model_type}."
        )
    return config, AutoModelForCausalLM


def require_base(checkpoint: Path, name: str, fingerprint: str) -> None:
    """Refuse a base model that has changed since the checkpoint's run began from it.

    The checkpoint's adapters and vocabulary mean nothing on another model.
    """
    record = read_settings(checkpoint, BASE_FILE) or {}
    if record.get("weights", fingerprint) != fingerprint:
        raise UsageError(
            f"{name} has changed since {checkpoint} was trained from it. Restore it, or use the run's final model."
        )


def _load_merged(name: str, base_name: str, dropout: float | None) -> PreTrainedModel:
    require_extra("peft", "lora", "A LoRA checkpoint")
    from peft import PeftModel

    if not any(find_file(name, f"adapter_model.{suffix}") for suffix in ("safetensors", "bin")):
        raise UsageError(f"{name} has no adapter_model.safetensors or adapter_model.bin.")
    base = load_model(base_name, dropout)
    require_base(Path(name), base_name, weights_fingerprint(base))
    # Adapters bring the rows of any added tokens: as whole tables, which may have been cut or padded, or one by one.
    family_of(base).make_room(base, load_tokenizer(name))
    size = _stored_rows(name, base)
    if size and size != vocab_size(base):
        resize_tables(base, size)
    with explained(name, "adapters"), warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        return merge_adapters(PeftModel.from_pretrained(base, name)).requires_grad_()


def _stored_rows(name: str, base: PreTrainedModel) -> int | None:
    """Return the number of rows in the embedding table that is stored with the adapters, if one is."""
    from peft import load_peft_weights

    layers = (base.get_input_embeddings(), base.get_output_embeddings())
    paths = [path for path, module in base.named_modules() if module in layers]
    endings = tuple(f".{path}{inner}.weight" for path in paths for inner in ("", ".base_layer"))
    with explained(name, "adapters"):
        for key, table in load_peft_weights(name, "cpu").items():
            if key.endswith(endings):
                return len(table)
    return None
