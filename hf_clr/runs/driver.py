"""The life of a run, whatever its task: check, lock, train and finish."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic

from transformers import IntervalStrategy, set_seed

from ..auto.plan import RecipePlan
from ..config.recipes import require_task
from ..errors import DivergenceError, UsageError
from ..models.loading import load_tokenizer
from ..range_test.result import RangeTestResult
from ..runtime.processes import on_main_process
from ..storage.files import write_json
from ..storage.manifest import (
    BEFORE_FILE,
    CURVES_FILE,
    FAILURE_FILE,
    RANGE_TEST_FILE,
    REFERENCES_FILE,
    RESULTS_FILE,
    SOURCES_FILE,
    STATE_FILE,
    TRANSLATIONS_FILE,
    WANDB_FILE,
)
from ..storage.migrations import is_migrated
from ..trainer.announcing import describe_minutes, expected_minutes
from ..trainer.checkpoints import newest_checkpoint
from ..trainer.model_start import for_trained_weights
from .curves import draw_curves
from .disk import require_disk_space
from .folder_checks import check_folder
from .hub import Upload
from .keeper import FolderKeeper
from .origin import Origin
from .protocol import Data, Model, Pretrained, Scored, Task
from .recipe import make_recipe
from .results import first_entry, in_float32, scores_before, validation_losses, verdict, with_test
from .run_trainer import RunTrainer
from .saved_model import check_saved_model
from .selection import Assessment, Selection
from .shared_choices import current_sweep, shared_plan
from .tracking import track_results, tracked
from .writer import RunWriter

logger = logging.getLogger(__name__)

_TEST_FILES = (SOURCES_FILE, TRANSLATIONS_FILE, REFERENCES_FILE)


class Run(Generic[Data, Model]):
    """A task with its recipe and its folder. Building one checks the settings, and writes nothing."""

    def __init__(self, kind: type[Task[Data, Model]], given: Mapping[str, Any], file: Mapping[str, Any] = {}) -> None:
        """`given` are flags or keywords, and `file` is the content of a recipe, which they override."""
        require_task(kind.name, {**file, **given})
        self.recipe = make_recipe(kind.name, kind.classes, kind.defaults, given, file)
        self.task = kind(self.recipe)
        self.folder = self.recipe.folder
        self.writer = RunWriter(self.folder)

    def train(self) -> dict[str, Any]:
        """Start the run, resume it, or leave it finished. Returns its results, and `output_dir`."""
        on_main_process(self.check)
        pretrained, data = self.load()
        if self.recipe.values.get("dry_run"):
            return self._rehearse(pretrained, data)
        upload = Upload(self.folder.path, self.recipe.values) if self.recipe.values.get("push_to_hub") else None
        with self.locked():
            is_new = on_main_process(lambda: self.check(data.fingerprint))
            if is_new or not on_main_process(lambda: self.folder.is_finished):
                if upload:
                    on_main_process(upload.create_repository)
                if is_new:
                    self.choose(pretrained, data, current_sweep())
                self._train(pretrained, data, is_new)
            else:
                logger.info("The run in %s has already finished. It is left as it is.", self.folder.path)
            if upload and on_main_process(self.folder.results).get("failed"):
                logger.warning("The model is useless, so it is not uploaded.")
            elif upload:
                on_main_process(lambda: upload.push(self.writer.own_files()))
            return on_main_process(self.folder.results) | {"output_dir": str(self.folder.path)}

    def check(self, corpus: str | None = None) -> bool:
        """Refuse what would lose something, and return whether the run is new. `corpus` is a fingerprint, if known."""
        return check_folder(self.recipe, self.writer, self.task.args, corpus)

    def load(self) -> tuple[Pretrained | None, Data]:
        args = self.task.args
        pretrained = self.task.load_pretrained()  # First, so that a wrong name costs no reading.
        data = self.task.load_data()
        if not self.task.has_validation(data) and (args.load_best_model_at_end or args.early_stopping_patience):
            raise UsageError("Choosing the best model or stopping early needs a validation set: set --validation_size.")
        return pretrained, data

    def choose(
        self, pretrained: Pretrained | None, data: Data, sweep: str | None = None, searches: bool = False
    ) -> RecipePlan:
        """Let `auto_recipe` complete the recipe of a new run, now that the corpus is known."""
        if not self.recipe.awaits_plan:
            return RecipePlan()
        choose = partial(self.task.choose, data, pretrained, searches)
        plan = on_main_process(partial(shared_plan, sweep, self.recipe, choose) if sweep else choose)
        self.recipe = self.recipe.with_defaults(plan.values)
        self.task = type(self.task)(self.recipe)
        if plan.choices:
            logger.info(plan.describe())
        return plan

    def build(
        self, pretrained: Pretrained | None, data: Data, checkpoint: Path | None = None
    ) -> tuple[Model, RunTrainer]:
        """Return the model and its trainer. Trained weights go with their own vocabulary, which is not learned anew."""
        task = self.task
        origin = self._origin(checkpoint)
        weights = origin.folder.path if origin else checkpoint
        has_tokenizer = weights and (weights / "tokenizer_config.json").is_file()
        tokenizer = load_tokenizer(str(weights)) if has_tokenizer else None
        if origin:
            origin.check(task.name)
        args = task.args if task.has_validation(data) else task.args.with_values(eval_strategy=IntervalStrategy.NO)
        if weights:
            args = for_trained_weights(args)
        set_seed(args.seed)
        model = task.build_model(data, pretrained, tokenizer)
        trainer = task.build_trainer(data, model, args)
        if origin:
            origin.hand_over(trainer)
        return model, trainer

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            on_main_process(lambda: stack.enter_context(self.writer.locked()))
            yield

    def _rehearse(self, pretrained: Pretrained | None, data: Data) -> dict[str, Any]:
        """`dry_run`: all that comes before the first update, with nothing written."""
        if on_main_process(lambda: self.check(data.fingerprint)):
            self.choose(pretrained, data)
        with TemporaryDirectory() as self.task.args.output_dir:  # A trainer makes its folder.
            _, trainer = self.build(pretrained, data)
            minutes = expected_minutes(trainer)
        logger.info(describe_minutes(minutes, self.task.args))
        return {"dry_run": True, "settings": self.recipe.stored, "expected_minutes": minutes}

    def _origin(self, checkpoint: Path | None) -> Origin | None:
        """A continuation that has a checkpoint can do without it."""
        origin = Origin.of(self.recipe.values)
        return None if origin and checkpoint and not origin.folder.is_finished else origin

    def _stored_range_test(self) -> RangeTestResult | None:
        return RangeTestResult.load(path) if (path := self.folder.path / RANGE_TEST_FILE).exists() else None

    def _train(self, pretrained: Pretrained | None, data: Data, is_new: bool) -> None:
        args = self.task.args
        path = self.folder.path
        resumed = on_main_process(lambda: (not is_new and newest_checkpoint(path)) or args.resume_from_checkpoint)
        checkpoint = Path(resumed) if resumed else None
        searches = args.auto_find_lr and not checkpoint
        model, trainer = self.build(pretrained, data, checkpoint)
        if not checkpoint:
            require_disk_space(trainer)
        if searches and not is_new:
            trainer.stored_range_test = on_main_process(self._stored_range_test)
        if self.recipe.awaits_plan and not checkpoint and "learning_rate" not in self.recipe.given:
            logger.info(describe_minutes(expected_minutes(trainer), args))

        def begin(wandb_id: str | None) -> None:
            if is_new:
                # A range test on its own stays beside a run that was given its rate, which most likely came from it.
                self.writer.begin(self.recipe, data.fingerprint, not (args.auto_find_lr or self.folder.is_occupied))
            elif is_migrated(record := self.folder.record()):
                logger.info(
                    "%s has an older format. It is brought up to date, and its corpus is read by the current rules.",
                    path,
                )
                self.writer.store(replace(self.recipe, given=frozenset(record["given"])), data.fingerprint)
            with self.writer.writing() as draft:
                self.task.save_context(data, model, draft)
                if wandb_id:
                    write_json(draft / WANDB_FILE, {"id": wandb_id})

        keeper = FolderKeeper(self.writer, searches)
        trainer.add_callback(keeper)
        known_id = on_main_process(lambda: None if is_new or "wandb" not in args.report_to else self.folder.wandb_id())
        with tracked(args, self.recipe.stored, known_id) as wandb_id:
            try:
                with trainer.whole_model():
                    on_main_process(lambda: begin(wandb_id))
                has_start = bool(pretrained or self._origin(checkpoint))
                results, start = self._fit(data, model, trainer, checkpoint, has_start)
                self._finish(data, model, trainer, results, start)
            except DivergenceError as error:
                if trainer.is_world_process_zero():
                    self.writer.write_text(FAILURE_FILE, f"{error}\n")
                raise
            finally:
                if trainer.is_world_process_zero():
                    keeper.adopt_range_test()
                    self.writer.settle()

    def _fit(
        self, data: Data, model: Model, trainer: RunTrainer, checkpoint: Path | None, has_start: bool
    ) -> tuple[dict[str, Any], Scored | None]:
        """Train, and leave the best weights in the model. Returns the results, and the starting model's test."""
        task = self.task
        is_validated = task.has_validation(data)
        selection = Selection(trainer, self.recipe.values.get("load_best_model_at_end"))
        trainer.add_callback(selection)
        results: dict[str, Any] = {}
        start = None
        if has_start:
            losses = validation_losses(selection.note_start()) if is_validated else {}
            in_float32(trainer)
            with trainer.whole_model():
                start = task.test(data, model)
            results = scores_before(losses | start.scores)
        results |= task.train(data, model, trainer, checkpoint)

        def assess(is_compared: bool) -> Assessment:
            in_float32(trainer)
            with trainer.whole_model():
                return task.assess(data, model, is_compared)

        best, assessment = selection.choose(results["saved_update"], assess) if is_validated else (None, Assessment())
        if best:
            results |= validation_losses(best.scores) | {"saved_update": best.step}
            results["best_eval_nll"] = min(results["best_eval_nll"], results["eval_nll"])
        in_float32(trainer)
        trainer.keep_model_whole()
        chose_rate = "learning_rate" not in self.recipe.given
        chose_all = task.args.auto_find_lr and not self.recipe.has_given_budget
        results |= task.finish(data, model, trainer, results)
        return results | verdict(assessment, is_validated, chose_rate, chose_all), start

    def _finish(
        self, data: Data, model: Model, trainer: RunTrainer, results: dict[str, Any], start: Scored | None
    ) -> None:
        """The model goes first, so that a failure in testing cannot cost it. The results go last, and end the run."""

        def save_model() -> None:
            with self.writer.writing() as draft:
                model.network.save_pretrained(draft)
                model.tokenizer.save_pretrained(draft)
                trainer.state.save_to_json(draft / STATE_FILE)
                history = [*first_entry(results), *trainer.state.log_history]
                draw_curves(history, trainer.plan, trainer.guard.trouble, draft / CURVES_FILE)

        def save_results() -> None:
            with self.writer.writing() as draft:
                texts = dict(zip(_TEST_FILES, zip(*test.rows, strict=True), strict=False))
                texts |= {BEFORE_FILE: tuple(row[1] for row in start.rows)} if start and start.rows else {}
                for name, lines in texts.items():
                    text = "".join(f"{' '.join(line.splitlines())}\n" for line in lines)
                    (draft / name).write_text(text, encoding="utf-8")
                card = self.task.card(data, model, trainer, results)
                (draft / self.writer.card_name()).write_text(card.text(), encoding="utf-8")
            self.writer.files.delete([FAILURE_FILE])
            with self.writer.writing() as draft:
                write_json(draft / RESULTS_FILE, results)
            self.writer.clear_working_folders(results["saved_update"])

        model.network.config.use_cache = True  # Trainer turned it off.
        on_main_process(save_model)
        on_main_process(partial(check_saved_model, model.network, model.tokenizer, self.folder.path))
        on_main_process(self.writer.settle)
        test = self.task.test(data, model)
        results = with_test(results, test, start)
        on_main_process(save_results)
        track_results(trainer.args, results, test.rows)
