"""The verbs that train: demo, range-test, train and train-lm."""

import hf_clr

from ..config.flags import parse_flags
from ..optim.table import OPTIMIZERS
from ..range_test.ramp import RangeTestSettings
from ..runtime.standard_output import print_result
from ..tasks.language_model.task import SETTINGS as LANGUAGE_MODEL
from ..tasks.translation.task import SETTINGS as TRANSLATION
from .process import is_main_process
from .summary import print_run

_USAGE = "[RECIPE.yaml] --output_dir OUT [--flag value ...]"
_TRAIN_OPENING = """Train, score and save a translation model. Whatever you do not set is chosen for you.

  hf-clr train --dataset_name my-corpus --source_lang de --target_lang en --output_dir out/mine

The flags that most people need:
  --dataset_name X        A folder, an archive, a file of pairs or a Hub id
  --source_lang X         The corpus's code for the source language
  --target_lang X         Its code for the target language
  --output_dir X          Where the model goes. The same command resumes the run there.
  --model_name_or_path X  A model to fine-tune, in place of one from scratch
  --max_minutes X         How long to train, in minutes
  --num_train_epochs X    How long to train, in epochs
  --max_steps X           How long to train, in updates
  --dry_run               Print the chosen settings and the expected time, and stop
  --learning_rate X       The peak learning rate. Giving it turns the automatic recipe off."""


def train(words: list[str]) -> None:
    recipe, flags = parse_flags(words, f"train {_USAGE}", TRANSLATION, _TRAIN_OPENING)
    print_run(hf_clr.train(recipe, **flags))


def train_lm(words: list[str]) -> None:
    recipe, flags = parse_flags(words, f"train-lm {_USAGE}", LANGUAGE_MODEL)
    print_run(hf_clr.train_lm(recipe, **flags))


def range_test(words: list[str]) -> None:
    usage = f"range-test {_USAGE}\nWith --task language_model, the flags are those of train-lm."
    recipe, flags = parse_flags(words, usage, (RangeTestSettings, *TRANSLATION))
    result = hf_clr.run_range_test(recipe, **flags)  # It prints its own verdict.
    if is_main_process():
        if (optim := result.curve.optimizer) in OPTIMIZERS:  # A given rate would otherwise train with AdamW.
            print_result(
                f"These are {optim.title()}'s bounds. To give them: --optim {optim} --learning_rate {result.max_lr:g}"
            )
        print_result(f"range_test.json and range_test.png are in {flags.get('output_dir', 'the output_dir')}")


def demo(words: list[str]) -> None:
    recipe, flags = parse_flags(words, "demo [--output_dir out/demo] [--flag value ...]", TRANSLATION)
    print_run(hf_clr.demo(recipe, **flags))
