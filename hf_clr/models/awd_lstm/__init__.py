"""AWD-LSTM (Merity, Keskar and Socher 2017). Importing any of it tells the Auto classes about it."""

from transformers import AutoConfig, AutoModelForCausalLM

from .config import AwdLstmConfig
from .model import AwdLstmForCausalLM

__all__ = ["AwdLstmConfig", "AwdLstmForCausalLM"]

AutoConfig.register(AwdLstmConfig.model_type, AwdLstmConfig)
AutoModelForCausalLM.register(AwdLstmConfig, AwdLstmForCausalLM)
