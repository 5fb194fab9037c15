"""Open a model's folder or Hub id: no code of its own, and one clear line when it fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import AutoTokenizer

from ..errors import UsageError, first_line

ADAPTER_FILE = "adapter_config.json"


def load_tokenizer(name: str) -> Any:
    with explained(name):
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def require_model(name: str) -> None:
    """Refuse a path that holds no model. What may be a Hub id passes."""
    path = Path(name)
    looks_local = (
        name.startswith((".", "/", "~")) or len(path.parts) > 2 or (len(path.parts) == 2 and path.parent.is_dir())
    )
    if looks_local and not path.is_dir():
        raise UsageError(f"There is no model folder {name}.")
    if path.is_dir() and not any((path / file).is_file() for file in ("config.json", ADAPTER_FILE)):
        hint = " Its run is unfinished: name one of its checkpoints." * any(path.glob("checkpoint-*"))
        raise UsageError(f"{name} holds no model.{hint}")


@contextmanager
def explained(name: str) -> Iterator[None]:
    require_model(name)
    try:
        yield
    except UsageError:
        raise
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        raise UsageError(f"Cannot load the model {name}: {first_line(error)}.") from error
