"""Train an AWD-LSTM from a recipe."""

import logging
import math
from pathlib import Path
from typing import Any

from .. import recipes
from ..recipes import LANGUAGE_MODEL
from ..runs.card import public_name, write_card
from ..runs.run import describe_schedule
from ..runs.tracking import track_results
from ..training.processes import on_main_process
from .assembly import SETTINGS, Assembly
from .pointer import fit_cache, perplexities

logger = logging.getLogger(__name__)

# Clipped gradients keep a diverged LSTM's loss finite. A healthy run's first updates stay well within this.
_NATS_WORSE_THAN_GUESSING = 10


def train_lm(recipe: str | Path | None = None, **overrides: Any) -> dict[str, Any]:
    """Train, score and save an AWD-LSTM, as `hf-clr train-lm` does, and return the content of `all_results.json`.

    Called again with the same settings, it resumes an unfinished run and leaves a finished one as it is.
    """
    parts = Assembly(recipes.resolve(recipes.read_for(LANGUAGE_MODEL, recipe, overrides), *SETTINGS))
    run = parts.run
    run.check_folder()
    parts.load_corpus()
    run.check_folder(parts.corpus.fingerprint)
    trainer = parts.build_trainer()
    with run.claimed(parts.args, parts.corpus.fingerprint) as is_unfinished:
        if is_unfinished:
            results = run.train(trainer, worst_nll=math.log(len(parts.tokenizer)) + _NATS_WORSE_THAN_GUESSING)
            if parts.args.finetune_epochs:
                results |= _finetune(parts, trainer, results)
            _finish(parts, trainer, results)
        run.push(trainer)
    return on_main_process(run.folder.results) | {"output_dir": str(run.folder.path)}


def _finetune(parts: Assembly, trainer: Any, before: dict[str, Any]) -> dict[str, Any]:
    """The stage joins the run's log, and its model is kept only if it does better on validation data."""
    logger.info("Fine-tuning from the best model (validation NLL %.3f). Epochs count from 1 again.", before["eval_nll"])
    best = {name: weight.to("cpu", copy=True) for name, weight in parts.model.state_dict().items()}
    finetuner = parts.build_finetuner(before["learning_rate"])
    after = parts.run.train(finetuner)
    if after["eval_nll"] >= before["eval_nll"]:
        logger.info("Fine-tuning brought no gain, so the model from before it is kept.")
        parts.model.load_state_dict(best)

    offsets = {"step": before["updates"], "epoch": before["epoch"], "seconds": before["train_runtime"]}
    offsets["averaging_began"] = before["updates"]
    trainer.state.log_history += [
        entry | {name: entry[name] + offset for name, offset in offsets.items() if name in entry}
        for entry in finetuner.state.log_history
    ]
    results = {name: before[name] + after[name] for name in ("updates", "epoch", "train_runtime")}
    results |= {name: min(before[name], after[name]) for name in ("eval_nll", "best_eval_nll")}
    trainer.state.global_step, trainer.state.epoch = results["updates"], results["epoch"]
    return results | {"before_eval_nll": before["eval_nll"]}


def _finish(parts: Assembly, trainer: Any, results: dict[str, Any]) -> None:
    model, streams, progress = parts.model, parts.streams, not parts.args.disable_tqdm
    model.config.use_cache = True  # Trainer turned it off.
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)  # In float32, as the saved model will be run.

    def score() -> dict[str, Any]:
        scores: dict[str, Any] = {}
        if "validation" in streams:
            fit_cache(model, streams["validation"].ids, parts.cache.cache_lambda, parts.cache.cache_theta, progress)
            scores["eval_perplexity"] = math.exp(results["eval_nll"])
        if "test" in streams:
            test = perplexities(model, streams["test"].ids, progress) | {"unknown_words": streams["test"].unknown_words}
            scores |= {f"test_{name}": value for name, value in test.items()}
        return scores

    def write(folder: Path) -> None:
        model.save_pretrained(folder)
        parts.tokenizer.save_pretrained(folder)
        _write_card(parts, trainer, results)

    results |= on_main_process(score)
    parts.run.publish(trainer, results, write)
    track_results(parts.args, results)


def _write_card(parts: Assembly, trainer: Any, results: dict[str, Any]) -> None:
    settings, config = parts.corpus_settings, parts.model.config
    names = [name for name in [settings.dataset_name, *(settings.train_file or ())] if name]
    scores = {name: value for name, value in results.items() if "test_" in name or "eval_" in name}
    scores["Cache window, lambda, theta"] = f"{config.cache_window}, {config.cache_lambda}, {config.cache_theta}"
    model = {"Widths": " to ".join(map(str, config.widths)), "Parameters": f"{parts.model.num_parameters():,}"}
    model["To load it"] = "from hf_clr import AwdLstmForCausalLM"
    write_card(
        parts.run.folder.path,
        "AWD-LSTM language model",
        {"pipeline_tag": "text-generation"},
        {
            "Scores": scores,
            "Model": model,
            "Data": {"Text": ", ".join(map(public_name, names)), "Splits": parts.summary()},
            "Training": {
                "Started from": public_name(parts.base) if parts.base else "scratch",
                **describe_schedule(trainer),
            },
        },
    )
