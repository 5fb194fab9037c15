"""`tune_decoding` in a script: tune a model's decoding settings on its trainer's validation rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._upstream import without_autocast
from ..decoding.engine import corpus_length_ratio
from ..decoding.generation import with_settings
from ..decoding.hypotheses import Search, search
from ..decoding.open_engine import engine_for
from ..errors import UsageError
from ..models.kinds import generates_text
from ..models.profile import TextProfile
from ..runtime.processes import preserved_rng
from ..runtime.sharding import is_sharded
from ..scoring.metrics import Scorer
from ..scoring.tuning import TuningSet, tune_decoding
from .announcing import announce
from .host import Host
from .pair_rows import has_pairs, sample_rows, without_padding


def is_tunable(trainer: Host) -> bool:
    can_translate = generates_text(trainer.model) and hasattr(trainer.processing_class, "batch_decode")
    return can_translate and has_pairs(trainer.eval_dataset) and not is_sharded(trainer)


def require_tunable(trainer: Host) -> None:
    if not is_tunable(trainer):
        raise UsageError(
            "tune_decoding needs a sequence-to-sequence model that is not sharded, its tokenizer as processing_class, "
            "and one eval_dataset of input_ids and labels."
        )


def tune_on_rows(trainer: Host) -> None:
    """Put the settings that translate the validation rows best into the model's generation config."""
    model = trainer.model
    tokenizer = trainer.processing_class
    generation = model.generation_config
    rows = without_padding(sample_rows(trainer.eval_dataset), model.config.pad_token_id)
    if not rows:
        return
    sources = [row["input_ids"].tolist() for row in rows]
    targets = [row["labels"].tolist() for row in rows]
    ratio = corpus_length_ratio([len(ids) for ids in sources], [len(ids) for ids in targets])
    beams = getattr(trainer.args, "generation_num_beams", None) or generation.num_beams or 1
    engine = engine_for(model, tokenizer)

    def translate(sources: Sequence[list[int]], settings: Mapping[str, Any]) -> list[str]:
        tried = with_settings(generation, **settings, num_beams=beams, max_length=engine.max_positions)
        found = search(engine, list(sources), Search(tried, length_ratio=ratio), tokenizer.unk_token_id)
        return tokenizer.batch_decode([best.ids for (best,) in found], skip_special_tokens=True)

    references = tokenizer.batch_decode(targets, skip_special_tokens=True)
    validation = TuningSet(sources, references, translate, Scorer(TextProfile(), None))
    is_ban_given = bool(generation.no_repeat_ngram_size)
    with preserved_rng(trainer.args.device), without_autocast(model):
        tuned = tune_decoding([validation], beams, trainer.args.metric_for_best_model, is_ban_given)

    # A length penalty of the user's own stays.
    if generation.length_penalty is not None:
        tuned.pop("length_penalty", None)
    chosen = {name: value for name, value in tuned.items() if value is not None}
    if "length_penalty" in chosen:  # transformers refuses to save a penalty without its beam.
        chosen["num_beams"] = beams
    generation.update(**chosen)
    if chosen:
        announce(trainer, f"Chosen on validation data: {', '.join(f'{name} {chosen[name]}' for name in chosen)}.")
