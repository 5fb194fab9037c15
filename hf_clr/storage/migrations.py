"""Bring what an older release stored up to date. No other module knows of one.

It happens in memory, as a file is opened, so a read-only folder opens too. A run's folder is rewritten only when it
resumes. Values may be text, as a recipe's are when it is run again.
"""

import glob
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import UsageError
from . import manifest
from .files import has_text, read_json
from .manifest import FORMAT_VERSION, RECORD_KEY, Use

# What format 1 meant by not naming one of our settings. Any other was unset, or had transformers' default.
_UNNAMED = {"auto_find_lr": False, "fast_path": True, "weight_averaging": "none", "consistency_weight": 0.0}
_UNNAMED_BY_TASK: dict[str, dict[str, Any]] = {
    "translation": {"initialization": "stock", "subword_dropout": 0.0},
    "language_model": {"window_length": 70, "random_windows": True, "rescale_lr": True, "finetune_epochs": 0.0},
}
# The commands' defaults, which format 1 stored as if they had been given.
_DEFAULTS = {
    **{"lr_scheduler_type": "triangular", "auto_find_lr": True, "eval_strategy": "epoch", "save_strategy": "epoch"},
    **{"architecture": "small", "vocab_size": 8000, "dropout": 0.1, "tie_embeddings": True, "max_tokens": 4096},
    **{"max_words": 250, "max_length_ratio": 9.0, "max_dropped_share": 0.3, "split_seed": 0},
    **{"drop_duplicates": True, "drop_overlap": True, "per_device_train_batch_size": 20, "max_grad_norm": 0.25},
}
_GIVEN_TO_A_CONTINUATION = ("continue_from", "num_train_epochs", "max_steps", "max_minutes")


def current_recipe(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A `recipe.yaml` in today's format. One of the user's own is left as it is."""
    record = stored.get(RECORD_KEY)
    version = str(record.get("format_version")) if isinstance(record, dict) else ""
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise UsageError(f"{folder} was written by a newer hf-clr. Upgrade to open it.")
    if version not in ("1", "2") or len(stored) == 1:
        return stored
    if version == "1":
        stored = _from_format_1(stored, folder)
    stored = _from_format_2(stored)
    record = stored[RECORD_KEY] | {"format_version": FORMAT_VERSION, "migrated_from": int(version)}
    return stored | {RECORD_KEY: record}


def _from_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    if stored[RECORD_KEY].get("task") != "translation":
        return stored
    is_pretrained = "model_name_or_path" in stored
    unnamed = {
        # Its vocabulary was learned from the text as the files have it.
        "compose_unicode": False,
        "tune_decoding": _is(stored.get("auto_recipe"), True) and not (is_pretrained or "generation_config" in stored),
    }
    return unnamed | stored


def _from_format_1(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    settings = {name: stored[name] for name in stored if name != RECORD_KEY}
    record = dict(stored[RECORD_KEY])
    chosen = {
        *record.pop("defaults", ()),
        *(name for name, value in _DEFAULTS.items() if _is(settings.get(name), value)),
    }
    given = settings.keys() & _GIVEN_TO_A_CONTINUATION if "continue_from" in settings else settings.keys() - chosen
    if settings.get("weight_averaging") == "cycle_ends":  # Such a run goes on from its raw weights.
        del settings["weight_averaging"]
        given.discard("weight_averaging")
    if "model_name_or_path" in settings and _lacks_prefix(folder):  # Else T5 would get its own midway.
        settings.setdefault("source_prefix", "")
    record.pop("reading", None)
    record |= {"given": sorted(given), "was_misread": _was_misread(settings)}
    return _UNNAMED | _UNNAMED_BY_TASK.get(record.get("task", ""), {}) | settings | {RECORD_KEY: record}


def _is(stored: Any, value: Any) -> bool:
    return str(stored).lower() == str(value).lower()


def _lacks_prefix(folder: Path) -> bool:
    with suppress(OSError, UsageError):
        return not read_json(folder / manifest.PROFILE_FILE).get("source_prefix")
    return False


def is_migrated(record: Mapping[str, Any]) -> bool:
    """Return whether the folder itself still has an older format."""
    return "migrated_from" in record


def _was_misread(settings: Mapping[str, Any]) -> bool:
    """Return whether format 1 took other files than today's reader does, so that their fingerprints cannot agree.

    Two sides that were both named were read twice, and a prefix such as `train` took `train_old.de` too.
    """
    root = Path(str(settings.get("dataset_name", "."))).expanduser()
    for flag in ("train_file", "validation_file", "test_file"):
        names = settings.get(flag) or []
        paths = [root / Path(name).expanduser() for name in ([names] if isinstance(names, str) else names)]
        if len({path.with_suffix("") for path in paths if path.name}) < len(paths):
            return True
        for prefix in (path for path in paths if not path.is_file()):
            # In an archive or on the Hub, there is no telling.
            if not root.is_dir() or any(prefix.parent.glob(f"{glob.escape(prefix.name)}[_-]*")):
                return True
    return False


def current_results(results: dict[str, Any], settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Format 1 saved the last weights, or the best under `load_best_model_at_end`."""
    if "saved_update" in results:
        return results
    best = None
    with suppress(OSError, UsageError):
        best = settings.get("load_best_model_at_end") and read_json(folder / manifest.STATE_FILE).get(
            "best_global_step"
        )
    warning = {"guard_warning": "The model has collapsed or diverged."} if results.get("collapsed") else {}
    return results | warning | {"saved_update": best or results["updates"]}


def current_range_test(stored: dict[str, Any]) -> dict[str, Any]:
    if (version := stored.pop("format_version")) > FORMAT_VERSION:
        raise ValueError("a newer hf-clr wrote it")
    if version == 1:
        stored["advice"] = stored.pop("doubt")
        curve = stored["curve"]
        curve.setdefault("optimizer", "adam" if curve.pop("adaptive") else "sgd")
    return stored


def exported_corpus(export: Path) -> tuple[dict[str, Any], str] | None:
    """Return the corpus's settings and fingerprint, which an export once had in place of `trained_on.npz`."""
    with suppress(OSError, UsageError, KeyError, TypeError):
        corpus = read_json(export / manifest.EXPORT_FILE)["corpus"]
        return dict(corpus["settings"]), str(corpus["fingerprint"])
    return None


def unrecorded_files(folder: Path) -> set[str]:
    """The first runs kept no list of what they wrote, so it is told from how far each got."""
    checkpoints = manifest.list_checkpoints(folder)
    cards = {name for name in manifest.CARD_FILES if has_text(folder / name, manifest.CARD_SIGNATURE)}
    has_ended = cards or has_text(folder / manifest.RESULTS_FILE, '"num_processes"')
    files = {manifest.RECIPE_FILE, manifest.WANDB_FILE, manifest.FAILURE_FILE, *cards}
    if checkpoints or has_ended or has_text(folder / manifest.PROFILE_FILE, '"source_lang_code"'):
        files |= {manifest.PROFILE_FILE, manifest.KEPT_SETS_FILE, manifest.TRAINED_ON_FILE}
    if (checkpoints or has_ended) and has_text(folder / manifest.RECIPE_FILE, "auto_find_lr: true"):
        files |= {*manifest.RANGE_TEST_FILES}
    if has_ended:
        reserved = {*manifest.names_with(Use.RESERVED)}
        model = {path.name for each in checkpoints for path in each.iterdir() if manifest.has_use(path.name, Use.MODEL)}
        files |= {name for name in reserved if not (checkpoints and manifest.has_use(name, Use.MODEL))} | model
        files |= {"config.json", "generation_config.json", "model.safetensors", "model.safetensors.index.json"}
        files |= {path.name for path in folder.iterdir() if re.fullmatch(r"model-\d+-of-\d+\.safetensors", path.name)}
    return files
