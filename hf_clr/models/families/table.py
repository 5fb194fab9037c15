"""The families. A new one is a file with a subclass of `Family`, and a line in `FAMILIES`.

An export asks its family about its tokenizer, and starts without torch. So these files import torch only in functions.

A family's description serves fine-tuning, translating and exporting. Training from scratch knows only Marian and BART,
whose layers `models/stock_start.py` and `models/initialization.py` set by name.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from .bart import Bart, MBart, Pegasus
from .family import Family
from .gemma import Gemma
from .m2m import M2M, NllbWithExperts
from .marian import Marian
from .t5 import T5

if TYPE_CHECKING:
    from torch import nn
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase

FAMILIES = (
    Marian(),
    M2M(),
    NllbWithExperts(),
    Bart(),
    MBart(),
    Pegasus(),
    T5(),
    Gemma(),
)
_ANY_OTHER = Family()


def family_of(model: nn.Module) -> Family:
    """Return the description of a model, with or without adapters."""
    return family_of_config(getattr(model, "config", None))


def family_of_config(config: PreTrainedConfig | None) -> Family:
    """Return the description of the models that have such a config."""
    model_type = getattr(config, "model_type", None)
    return next((family for family in FAMILIES if model_type in family.model_types), _ANY_OTHER)


def family_of_tokenizer(tokenizer: PreTrainedTokenizerBase) -> Family:
    """Return the description of the family that a tokenizer was made for."""
    names = {kind.__name__ for kind in type(tokenizer).__mro__}
    return next((family for family in FAMILIES if not names.isdisjoint(family.tokenizer_names)), _ANY_OTHER)


def language_in_tag(code: str) -> str | None:
    """Return the language that a tag names, or None for a code that is no family's tag.

    >>> language_in_tag(">>pt_BR<<"), language_in_tag("<2de>"), language_in_tag("deu_Latn")
    ('pt_BR', 'de', None)
    """
    for form in filter(None, (family.tag_form for family in FAMILIES)):
        opening, _, closing = form.partition("{}")
        if code.startswith(opening) and code.endswith(closing):
            return code.removeprefix(opening).removesuffix(closing)
    return None


@contextmanager
def while_training(model: nn.Module, is_sharded_otherwise: bool) -> Iterator[None]:
    """Apply `Family.while_training` for each family in a model, which may be a user's wrapper round several."""
    from transformers import PreTrainedModel

    families = dict.fromkeys(family_of(module) for module in model.modules() if isinstance(module, PreTrainedModel))
    with ExitStack() as stack:
        for family in families:
            stack.enter_context(family.while_training(model, is_sharded_otherwise))
        yield
