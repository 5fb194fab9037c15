"""Open a model's folder or Hub id: no code of its own, all of its weights, and one clear line when it fails."""

import json
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import UsageError, first_line
from ..storage.files import read_json
from ..storage.manifest import ADAPTER_FILE

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

# transformers takes some of these for absent when it cannot read them, and goes on with its defaults.
_SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    ADAPTER_FILE,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
)
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_CODES_THAT_MBART_50_ADDS = 27
_UNASSIGNED_CHARACTER = "\U000e0fff"
_LONGEST_CAUSE = 300


def load_tokenizer(name: str, kind: "type[PreTrainedTokenizerBase] | None" = None) -> "PreTrainedTokenizerBase":
    """Load a model's tokenizer. Adapters that have none use that of their base model.

    Given its class as `kind`, it does without `AutoTokenizer`, which imports torch.
    """
    import transformers

    if not find_file(name, "tokenizer_config.json") and not find_file(name, "tokenizer.json"):
        name = base_of(name) or name
    with explained(name, "tokenizer"):
        tokenizer = (kind or transformers.AutoTokenizer).from_pretrained(name, trust_remote_code=False)
        if type(tokenizer).__name__ == "MBartTokenizer" and _is_unnamed_mbart_50(name, tokenizer):
            tokenizer = transformers.MBart50Tokenizer.from_pretrained(name)
    # With none of its files, a tokenizer is built on an empty vocabulary.
    files = list(tokenizer.vocab_files_names.values())
    if files and Path(name).is_dir() and not any(Path(name, file).is_file() for file in [*files, "tokenizer.json"]):
        raise UsageError(f"{name} has no tokenizer: it lacks {' or '.join(files)}.")
    _mend_unknown_id(tokenizer)
    return tokenizer


def _mend_unknown_id(tokenizer: "PreTrainedTokenizerBase") -> None:
    """Make the tokenizer give its unknown token for an unknown character.

    T5's tokenizer gives any unknown character the id 2, which in MADLAD's vocabulary ends the sentence.
    """
    from tokenizers.models import Unigram

    if not (tokenizer.is_fast and isinstance(tokenizer.backend_tokenizer.model, Unigram)):
        return
    ids = tokenizer(_UNASSIGNED_CHARACTER, add_special_tokens=False)["input_ids"]
    other_special_ids = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    if tokenizer.unk_token_id is not None and set(ids) & other_special_ids:
        model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
        pieces = [tuple(piece) for piece in model["vocab"]]
        tokenizer.backend_tokenizer.model = Unigram(pieces, tokenizer.unk_token_id, model["byte_fallback"])


def _is_unnamed_mbart_50(name: str, tokenizer: "PreTrainedTokenizerBase") -> bool:
    """Return whether the model is an mBART-50 whose files name no tokenizer.

    Such files get mBART-25's tokenizer, which puts the language's code at the other end of a sentence.
    """
    config = read_settings(name, "config.json") or {}
    if config.get("tokenizer_class") or (read_settings(name, "tokenizer_config.json") or {}).get("tokenizer_class"):
        return False
    return "af_ZA" in tokenizer.get_vocab() or config.get("vocab_size") == len(tokenizer) + _CODES_THAT_MBART_50_ADDS


def load_weights(
    kind: Any,
    name: str,
    config: "PreTrainedConfig",
    dtype: "torch.dtype | None" = None,
    device: "torch.device | None" = None,
) -> "PreTrainedModel":
    """Load a model of this class, from safetensors or, by torch's `weights_only` loader, from pickles.

    Each tensor goes straight to the device, in `dtype`. Unset, these are the CPU and float32.
    """
    import torch

    from .._upstream import forget_broken_ties

    # Else transformers asks the Hub to open a pull request on a model that has only pickles, and waits for it at exit.
    was_set = _NO_CONVERSION in os.environ
    os.environ.setdefault(_NO_CONVERSION, "1")
    try:
        with explained(name, "weights"):
            # On a GPU, transformers would otherwise fetch kernels from the Hub and put them in the place of layers.
            safely = {"weights_only": True, "trust_remote_code": False, "use_kernels": False}
            model, report = kind.from_pretrained(
                name, config=config, dtype=dtype or torch.float32, device_map=device, output_loading_info=True, **safely
            )
    finally:
        if not was_set:
            del os.environ[_NO_CONVERSION]
    missing = sorted(report["missing_keys"])
    if missing:
        raise UsageError(f"The weights of {name} lack {len(missing)} of the model's tensors, such as {missing[0]}.")
    forget_broken_ties(model)
    return model


def find_file(model: str | Path, name: str) -> Path | None:
    """Return the path of one of a model's files, or None if it has no such file. A Hub model's file is fetched."""
    if Path(model).exists() or _looks_local(str(model)):
        return Path(model, name) if os.path.lexists(Path(model, name)) else None
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with suppress(EntryNotFoundError, OSError, ValueError):  # If the id is wrong, loading its weights will say so.
        return Path(hf_hub_download(str(model), name))
    return None


def read_settings(model: str | Path, name: str) -> dict[str, Any] | None:
    """Read one of a model's JSON files, or return None if it has no such file."""
    path = find_file(model, name)
    return read_json(path) if path else None


def base_of(model: str | Path) -> str | None:
    """Return the name of the model that adapters were trained on, or None for a whole model."""
    adapters = read_settings(model, ADAPTER_FILE)
    if adapters is None:
        return None
    base = adapters.get("base_model_name_or_path")
    if not isinstance(base, str) or Path(base) == Path(model):
        raise damaged(Path(model, ADAPTER_FILE), "it names no base model")
    return base


def damaged(path: Path, cause: str) -> UsageError:
    return UsageError(f"{path} is damaged: {cause.rstrip('.')}.")


def require_model(name: str) -> None:
    """Refuse a path that holds no model. What may be a Hub id passes."""
    path = Path(name)
    if not name or (_looks_local(name) and not path.is_dir()):
        raise UsageError(f"There is no model folder {name or 'with an empty name'}.")
    if path.is_dir() and not any((path / file).is_file() for file in ("config.json", ADAPTER_FILE)):
        hint = " Its run is unfinished: name one of its checkpoints." if any(path.glob("checkpoint-*")) else ""
        raise UsageError(f"{name} holds no model.{hint}")


def _looks_local(name: str) -> bool:
    """Return whether a name is a path on this machine, and cannot be a Hub id such as `owner/model`."""
    path = Path(name)
    return name.startswith((".", "/", "~")) or len(path.parts) > 2 or (len(path.parts) == 2 and path.parent.is_dir())


@contextmanager
def explained(name: str, part: str = "config") -> Iterator[None]:
    """Turn a failure to load this part of a model into a short error."""
    # A tokenizer may be saved alone, with no model beside it.
    is_saved_tokenizer = part == "tokenizer" and name and Path(name, "tokenizer_config.json").is_file()
    if not is_saved_tokenizer:
        require_model(name)
    if Path(name).is_dir():
        for file in _SETTINGS_FILES:
            read_settings(name, file)
    try:
        yield
    except UsageError:
        raise
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"The weights of {name} are a pickle that is damaged, or holds code as well as tensors. It is not run."
        ) from error
    except Exception as error:  # Each library has its own errors for a damaged file, from KeyError to bare Exception.
        raise UsageError(
            f"Cannot load the model {name}, at its {part}: {first_line(error)[:_LONGEST_CAUSE]}."
        ) from error
