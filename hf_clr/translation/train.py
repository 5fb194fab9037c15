"""Train a translation model from a recipe."""

import logging
from pathlib import Path
from typing import Any

from .. import recipes
from ..runs.card import public_name, write_card
from ..runs.folder import REFERENCES_FILE, TRANSLATIONS_FILE
from ..runs.run import describe_schedule
from ..runs.tracking import track_results
from ..training.processes import on_main_process
from .assembly import SETTINGS, Assembly
from .parallel.languages import base_language

logger = logging.getLogger(__name__)

_TRACKED_SAMPLES = 20


def train(recipe: str | Path | None = None, **overrides: Any) -> dict[str, Any]:
    """Train, score and save a model, as `hf-clr train` does, and return the content of its `all_results.json`.

    Called again with the same settings, it resumes an unfinished run and leaves a finished one as it is.
    """
    parts = Assembly(recipes.resolve(recipes.read_for(recipes.TRANSLATION, recipe, overrides), *SETTINGS))
    run = parts.run
    run.check_folder()
    parts.load_corpus()
    run.check_folder(parts.corpus.fingerprint)
    trainer = parts.build_trainer()
    with run.claimed(parts.args, parts.corpus.fingerprint) as is_unfinished:
        if is_unfinished:
            on_main_process(lambda: parts.profile.save(run.folder.path))  # Checkpoints read it from here.
            before = _scores_before(parts, trainer)
            results = run.train(trainer) | before
            _finish(parts, trainer, results)
        run.push(trainer)
    return on_main_process(run.folder.results) | {"output_dir": str(run.folder.path)}


def _scores_before(parts: Assembly, trainer: Any) -> dict[str, Any]:
    """How a pretrained model does before fine-tuning."""
    if not parts.model_settings.model_name_or_path:
        return {}
    scores = {} if trainer.eval_dataset is None else {"eval_nll": trainer.evaluate()["eval_nll"]}
    scores |= {name: score for name, score in _test(parts, trainer)[0].items() if not isinstance(score, str)}
    if scores:
        logger.info("Before fine-tuning: %s.", ", ".join(f"{name} {score:.4g}" for name, score in scores.items()))
    return {f"before_{name}": score for name, score in scores.items()}


def _test(parts: Assembly, trainer: Any) -> tuple[dict[str, Any], list[tuple[str, str, str]]]:
    """The test scores, and each source with its translation and reference."""
    if "test" not in parts.corpus.rows:
        return {}, []
    sources, references = parts.corpus.raw("test")
    # In float32, as the saved model will be run.
    trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    translations = parts.translator.translate_test_set(sources, progress=not parts.args.disable_tqdm)
    scores = on_main_process(lambda: parts.scorer(translations, references, sources))
    return {f"test_{name}": score for name, score in scores.items()}, [
        *zip(sources, translations, references, strict=True)
    ]


def _finish(parts: Assembly, trainer: Any, results: dict[str, Any]) -> None:
    if parts.model_settings.lora_rank:
        trainer.model.merge_and_unload()
    parts.model.config.use_cache = True  # Trainer turned it off.
    scores, rows = _test(parts, trainer)
    results |= scores

    def write(folder: Path) -> None:
        parts.model.save_pretrained(folder)
        parts.tokenizer.save_pretrained(folder)
        for column, name in enumerate((TRANSLATIONS_FILE, REFERENCES_FILE) if rows else (), 1):
            lines = (" ".join(row[column].splitlines()) for row in rows)
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        _write_card(parts, trainer, results)

    parts.run.publish(trainer, results, write)
    track_results(parts.args, results, ("source", "translation", "reference"), rows[:_TRACKED_SAMPLES])


def _write_card(parts: Assembly, trainer: Any, results: dict[str, Any]) -> None:
    settings, model, profile = parts.corpus_settings, parts.model_settings, parts.profile
    data = {
        "Corpus": ", ".join(
            public_name(name) for name in [settings.dataset_name, *(settings.train_file or ())] if name
        ),
        "Splits": parts.corpus.summary(),
        "Moses tokens": "yes" if profile.moses_tokenize else None,
        "Lower-cased": "yes" if profile.lowercase else None,
        "Source prefix": profile.source_prefix,
    }
    start = public_name(model.model_name_or_path) if model.model_name_or_path else f"scratch ({model.architecture})"
    training = {"Started from": start, "LoRA rank (merged)": model.lora_rank, **describe_schedule(trainer)}
    scores = {name: value for name, value in results.items() if "test_" in name or "eval_" in name}
    scores["Beams"] = parts.model.generation_config.num_beams
    write_card(
        parts.run.folder.path,
        "Translation from {} to {}".format(*settings.languages),
        {"pipeline_tag": "translation", "language": [base_language(code) for code in settings.languages]},
        {"Scores": scores, "Data": data, "Training": training},
    )
