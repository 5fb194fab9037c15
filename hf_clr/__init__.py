"""Cyclical learning rates, an automatic range test and token batches for the Hugging Face Trainer."""

import lazy_loader

__version__ = "0.3.0"

# The public names are in `__init__.pyi`. Each is imported on first use, so that `hf-clr --help` waits for no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
