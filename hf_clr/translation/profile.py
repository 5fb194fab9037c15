"""What a model needs done to text on its way in and out. It is stored beside the model."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..files import read_json, write_json

PROFILE_FILE = "translation.json"
EXPORT_FILE = "export.json"


@dataclass(frozen=True)
class TextProfile:
    source_lang: str | None = None
    target_lang: str | None = None
    source_prefix: str | None = None
    source_lang_code: str | None = None
    target_lang_code: str | None = None
    moses_tokenize: bool | None = None
    lowercase: bool | None = None
    bleu_tokenize: str | None = None
    bleu_lowercase: bool | None = None

    @classmethod
    def load(cls, model: str | Path) -> "TextProfile":
        """A model's profile, which for a checkpoint is its run's. A model from elsewhere has an empty one."""
        folder = Path(model)
        for place in [folder, folder.parent] if folder.name.startswith("checkpoint-") else [folder]:
            if (place / PROFILE_FILE).is_file():
                return cls().updated(read_json(place / PROFILE_FILE))
        return cls()

    def updated(self, values: dict[str, Any]) -> "TextProfile":
        """With those of the values that are set and belong here. A model's language codes go with its languages."""
        changes = {field.name: values[field.name] for field in fields(self) if values.get(field.name) is not None}
        for side in ("source_lang", "target_lang"):
            if changes.get(side, getattr(self, side)) != getattr(self, side):
                changes.setdefault(f"{side}_code", None)
        return replace(self, **changes)

    def save(self, folder: Path) -> None:
        write_json(folder / PROFILE_FILE, asdict(self))
