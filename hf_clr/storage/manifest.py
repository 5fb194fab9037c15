"""Every file that a run or a model's folder may hold, and what may be done with it."""

import re
from enum import Flag, auto
from fnmatch import fnmatchcase
from pathlib import Path

FORMAT_VERSION = 3
# A stored recipe has the run's own record under this key, and can be run again as it is.
RECORD_KEY = "hf_clr"
CARD_SIGNATURE = "Trained with hf_clr"

CONFIG_FILE = "config.json"
GENERATION_FILE = "generation_config.json"
ADAPTER_FILE = "adapter_config.json"
PROFILE_FILE = "translation.json"
EXPORT_FILE = "export.json"
TRAINED_ON_FILE = "trained_on.npz"
RECIPE_FILE = "recipe.yaml"
RESULTS_FILE = "all_results.json"
STATE_FILE = "trainer_state.json"
CURVES_FILE = "curves.png"
FAILURE_FILE = "diverged.txt"  # Why the run diverged.
WANDB_FILE = "wandb_run.json"
SOURCES_FILE = "test_sources.txt"
TRANSLATIONS_FILE = "test_translations.txt"
REFERENCES_FILE = "test_references.txt"
BEFORE_FILE = "before_test_translations.txt"
KEPT_SETS_FILE = "held_out_pairs.json"
RANGE_TEST_FILE = "range_test.json"
RANGE_TEST_FILES = (RANGE_TEST_FILE, "range_test.png")
# The card takes the second name where the first is the user's.
CARD_FILES = ("README.md", "MODEL_CARD.md")

PLAN_FILE = "plan.json"  # The rates, the cycle, the length and any rewinds.
BATCHING_FILE = "batching.json"  # What must not change on resuming.
GUARD_FILE = "guard.json"  # The health checks so far.
DEADLINE_FILE = "deadline.json"
AUTO_RECIPE_FILE = "auto_recipe.json"
BASE_FILE = "base_model.json"  # The fingerprint of the model that is fine-tuned.
RAW_WEIGHTS_FILE = "raw_weights.safetensors"
OUTSIDE_WEIGHTS_FILE = "outside_weights.safetensors"  # Trained weights that are not the model's.
WEIGHT_SAMPLES_FILE = "weight_samples.safetensors"  # A few values of each trained weight, to check loading by.
FSDP_WEIGHTS_FILE = "pytorch_model_fsdp.bin"
FSDP_OPTIMIZER_FILE = "optimizer.bin"

LOCK_FILE = "_lock"
HALVING_FILE = "_halving.json"  # The parts that a batch must be taken in, after several processes ran out of memory.
FINETUNE_FOLDER = "finetune-checkpoints"
REWIND_FOLDER = "_rewind"  # The states that the guard can go back to.
BEST_FOLDER = "_best"  # The best weights so far, where no checkpoint keeps them.
# These hold an overwritten run, until the new one has a checkpoint.
REPLACED_FOLDER = "_replaced"
MOVING_FOLDER = "_replacing"
UPLOAD_FOLDER = "_upload"
KEPT_FOLDER = "_kept"  # Files that were in the way, and were not as we wrote them.
WORKING_FOLDERS = (
    FINETUNE_FOLDER,
    REWIND_FOLDER,
    BEST_FOLDER,
    REPLACED_FOLDER,
    MOVING_FOLDER,
    UPLOAD_FOLDER,
    KEPT_FOLDER,
)


class Use(Flag):
    NONE = 0
    MODEL = auto()  # It is loaded as part of the model.
    PUBLIC = auto()  # It may be uploaded: it holds no sentence of the corpus, no path and no token.
    TRAVELS = auto()  # It goes wherever the model does: into each checkpoint, an average and an export.
    RESERVED = auto()  # A run may write it, and so refuses to start beside a user's file of that name.


_GROUPS: dict[Use, tuple[str, ...]] = {
    # What most models have.
    Use.MODEL | Use.PUBLIC | Use.RESERVED: (
        *(CONFIG_FILE, GENERATION_FILE, "model.safetensors", "tokenizer_config.json", "tokenizer.json"),
        *("vocab.json", "source.spm", "target.spm", "added_tokens.json"),
    ),
    # What only some have, and an export.
    Use.MODEL | Use.PUBLIC: (
        *(
            "model-*-of-*.safetensors",
            "model.safetensors.index.json",
            "pytorch_model*.bin",
            "pytorch_model.bin.index.json",
        ),
        *(
            ADAPTER_FILE,
            "adapter_model.safetensors",
            "adapter_model.bin",
            "preprocessor_config.json",
            "processor_config.json",
        ),
        *("target_vocab.json", "vocab.txt", "merges.txt", "special_tokens_map.json", "chat_template.jinja"),
        *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model"),
        *(EXPORT_FILE, "model.bin", "*_vocabulary.json", "vocabulary.json"),
    ),
    Use.MODEL | Use.PUBLIC | Use.TRAVELS | Use.RESERVED: (PROFILE_FILE,),
    Use.TRAVELS | Use.RESERVED: (TRAINED_ON_FILE,),
    Use.PUBLIC | Use.RESERVED: (RESULTS_FILE, CURVES_FILE),
    Use.PUBLIC: CARD_FILES,
    Use.RESERVED: (
        *(RECIPE_FILE, STATE_FILE, FAILURE_FILE, WANDB_FILE),
        *(SOURCES_FILE, TRANSLATIONS_FILE, REFERENCES_FILE, BEFORE_FILE, KEPT_SETS_FILE),
    ),
    # The range test, a checkpoint's training state, and the folder's own bookkeeping.
    Use.NONE: (
        *RANGE_TEST_FILES,
        *(
            "optimizer.pt",
            "scheduler.pt",
            "scaler.pt",
            "rng_state*.pth",
            "training_args.bin",
            "lstm_state_*.safetensors",
        ),
        *(PLAN_FILE, BATCHING_FILE, GUARD_FILE, DEADLINE_FILE, BASE_FILE, RAW_WEIGHTS_FILE, OUTSIDE_WEIGHTS_FILE),
        *(AUTO_RECIPE_FILE, WEIGHT_SAMPLES_FILE, LOCK_FILE, "_written-by-*.json"),
        *(FSDP_OPTIMIZER_FILE, HALVING_FILE),
    ),
}


def uses(name: str) -> Use | None:
    """Return what a file of this name is used for, or None if no run or model has one.

    >>> Use.PUBLIC in uses("model-00001-of-00002.safetensors"), Use.PUBLIC in uses("recipe.yaml"), uses(".env")
    (True, False, None)
    """
    return next((use for use, names in _GROUPS.items() if any(fnmatchcase(name, each) for each in names)), None)


def has_use(name: str, use: Use) -> bool:
    return use in (uses(name) or Use.NONE)


def names_with(use: Use) -> list[str]:
    """Some are patterns, as `fnmatch` reads them."""
    return [name for own, names in _GROUPS.items() if use in own for name in names]


def is_checkpoint(name: str) -> bool:
    return bool(re.fullmatch(r"checkpoint-[0-9]+", name))


def checkpoint_step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def list_checkpoints(folder: Path) -> list[Path]:
    """A folder's checkpoints, from the first update to the last."""
    found = (path for path in folder.glob("checkpoint-*") if is_checkpoint(path.name) and path.is_dir())
    return sorted(found, key=checkpoint_step)
