"""Load an AWD-LSTM from a folder or the Hub."""

from typing import Any

from transformers import AutoConfig

from ..errors import UsageError
from ..models.awd_lstm import AwdLstmConfig, AwdLstmForCausalLM
from ..models.loading import explained, load_weights


def load_lstm(name: str, **changes: Any) -> AwdLstmForCausalLM:
    """In float32, with these changes to its config."""
    with explained(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not isinstance(config, AwdLstmConfig):
            raise UsageError(f"{name} is not an AWD-LSTM: its type is {config.model_type}.")
        config = AwdLstmConfig(**config.to_dict() | changes)
    return load_weights(AwdLstmForCausalLM, name, config)
