"""Load a sequence-to-sequence model from a folder or the Hub: no pickles, and no code of its own."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from ..errors import UsageError, require_extra
from ..files import read_json
from ..models.loading import ADAPTER_FILE, explained
from ..models.marian import MAX_POSITIONS

# What `generate` stops at when a model names no length, which would cut most sentences short.
_STOCK_MAX_LENGTH = 20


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
        model = AutoModelForSeq2SeqLM.from_pretrained(
            name, config=config, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        )
    if model.generation_config.max_length in (None, _STOCK_MAX_LENGTH):
        model.generation_config.max_length = max_positions(config)
    return model


def max_positions(config: Any) -> int:
    return getattr(config, "max_position_embeddings", None) or MAX_POSITIONS


def add_lora(model: Any, rank: int) -> Any:
    require_extra("peft", "lora", "lora_rank")
    from peft import LoraConfig, get_peft_model

    return get_peft_model(
        model, LoraConfig(task_type="SEQ_2_SEQ_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    )


def _load_merged(folder: Path, dropout: float | None) -> Any:
    require_extra("peft", "lora", "A LoRA checkpoint")
    from peft import PeftModel

    if not (folder / "adapter_model.safetensors").is_file():
        raise UsageError(f"{folder} has no adapter_model.safetensors. Pickled weights are not loaded.")
    base = load_model(read_json(folder / ADAPTER_FILE)["base_model_name_or_path"], dropout)
    return PeftModel.from_pretrained(base, folder).merge_and_unload().requires_grad_()
