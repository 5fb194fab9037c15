"""Load a sequence-to-sequence or decoder-only model from a folder or the Hub, with the settings that it decodes by."""

import warnings
from collections.abc import Mapping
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
from ..runtime.devices import has_room_for_float32
from ..storage.manifest import ADAPTER_FILE, BASE_FILE, GENERATION_FILE, PROFILE_FILE
from .adapters import merge_adapters, widen_tables
from .families.family import Family, Float16
from .families.table import family_of, family_of_config
from .generation_settings import check_generation
from .half_weights import HALF_TYPES, compute_in_float32, compute_in_half
from .kinds import max_positions
from .loading import base_of, explained, find_file, load_tokenizer, load_weights, read_settings
from .probe import Probe
from .rounding import round_weights
from .stock_start import dropout_name
from .token_tables import resize_tables, vocab_size
from .weights import weights_fingerprints

# `generate`'s default, which old config.json files spell out, though nobody chose it.
_STOCK_MAX_LENGTH = 20
# A chat model's own settings sample, and keep it from repeating the names and numbers of its prompt.
_NOT_FOR_CHATTING = {"do_sample": False} | dict.fromkeys(
    ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "num_beams", "no_repeat_ngram_size")
)


def load_model(
    name: str, dropout: float | None = None, dtype: torch.dtype = torch.float32, device: torch.device | None = None
) -> PreTrainedModel:
    """Load a plain model in this type and onto this device, with any LoRA adapters merged in."""
    base = base_of(name)
    if base:
        return _load_merged(name, base, dropout, dtype).to(device)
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
    model = load_weights(kind, name, config, dtype, device)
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


def load_to_compute_in_float32(
    name: str, dtype: torch.dtype, device: torch.device | None, dropout: float | None = None
) -> PreTrainedModel:
    """Load a model that computes in float32, and holds its matrices in `dtype`."""
    model = load_model(name, dropout, dtype, device)
    _prepare_half_weights(model)
    return model


def load_for_decoding(name: str, dtype: torch.dtype, device: torch.device) -> PreTrainedModel:
    """Load a model that computes in `dtype`.

    A large model that is stored in half precision keeps its matrices so, even to compute in float32. That loses
    nothing and halves its memory, but each step of a small batch takes up to twice as long.
    """
    stored = stored_type(name)
    would_widen = dtype == torch.float32 and stored in HALF_TYPES
    if would_widen and not has_room_for_float32(outline(name).num_parameters(), device):
        return load_to_compute_in_float32(name, stored, device)
    return load_model(name, dtype=dtype, device=device)


def _prepare_half_weights(model: PreTrainedModel) -> None:
    if model.dtype not in HALF_TYPES:
        return
    compute_in_float32(model)
    try:
        Probe(model)
    except RuntimeError:  # A model may multiply by a layer's matrix without calling the layer.
        model.float()


def stored_family(name: str) -> Family:
    """Return the description of a model that is not loaded yet."""
    config, _ = _config_and_class(base_of(name) or name)
    return family_of_config(config)


def stored_type(name: str) -> torch.dtype:
    """Return the half-precision type that the model is stored in, if it bears that, and else float32."""
    config, _ = _config_and_class(base_of(name) or name)
    if config.dtype == torch.float16 and family_of_config(config).float16 is Float16.OVERFLOWS:
        return torch.float32
    return config.dtype if config.dtype in HALF_TYPES else torch.float32


def outline(name: str, dtype: torch.dtype = torch.float32) -> PreTrainedModel:
    """Return the model on the meta device, for which no weight is fetched. Its matrices have this type."""
    config, kind = _config_and_class(base_of(name) or name)
    with explained(name), torch.device("meta"):
        model = kind.from_config(config, dtype=dtype, trust_remote_code=False)
    compute_in_float32(model)
    return model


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


def require_base(checkpoint: Path, name: str, fingerprints: Mapping[str, str]) -> None:
    """Refuse a base model that has changed since the checkpoint's run began from it.

    The checkpoint's adapters and vocabulary mean nothing on another model.
    """
    record = read_settings(checkpoint, BASE_FILE) or {}
    if "weights" in record and not any(record.get(kind) == own for kind, own in fingerprints.items()):
        raise UsageError(
            f"{name} has changed since {checkpoint} was trained from it. Restore it, or use the run's final model."
        )


def _load_merged(name: str, base_name: str, dropout: float | None, dtype: torch.dtype) -> PreTrainedModel:
    """Merge on the CPU, into the base as it is stored unless float32 is asked for."""
    require_extra("peft", "lora", "A LoRA checkpoint")
    from peft import PeftModel

    if not any(find_file(name, f"adapter_model.{suffix}") for suffix in ("safetensors", "bin")):
        raise UsageError(f"{name} has no adapter_model.safetensors or adapter_model.bin.")
    base = load_to_compute_in_float32(base_name, stored_type(name) if dtype in HALF_TYPES else dtype, None, dropout)
    require_base(Path(name), base_name, weights_fingerprints(base))
    # Adapters bring the rows of any added tokens: as whole tables, which may have been cut or padded, or one by one.
    family_of(base).make_room(base, load_tokenizer(name))
    size = _stored_rows(name, base)
    if size and size != vocab_size(base):
        resize_tables(base, size)
    adapters = read_settings(name, ADAPTER_FILE) or {}
    if size or adapters.get("trainable_token_indices"):
        widen_tables(base)
    with explained(name, "adapters"), warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        model = merge_adapters(PeftModel.from_pretrained(base, name, torch_device="cpu")).requires_grad_()
    if dtype in HALF_TYPES:
        round_weights(model, dtype)
        compute_in_half(model, dtype)
    return model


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
