"""The life of a run, whatever its task: check, lock, train and finish."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic

from transformers import set_seed

from ..config.declaring import Role
from ..config.recipes import require_task
from ..errors import DivergenceError, UsageError, first_line
from ..models.loading import load_tokenizer
from ..range_test.result import RangeTestResult
from ..runtime.processes import on_main_process
from ..storage.files import write_json
from ..storage.manifest import (
    BEFORE_FILE,
    CURVES_FILE,
    FAILURE_FILE,
    FINETUNE_FOLDER,
    RANGE_TEST_FILE,
    RECIPE_FILE,
    REFERENCES_FILE,
    RESULTS_FILE,
    SOURCES_FILE,
    STATE_FILE,
    TRANSLATIONS_FILE,
    WANDB_FILE,
)
from ..storage.migrations import earlier_namings, is_migrated
from ..trainer.auto_recipe import describe_minutes, expected_minutes
from ..trainer.auto_rule import Choices, describe
from ..trainer.checkpoints import find_defect, newest_checkpoint
from .curves import draw_curves
from .disk import require_disk_space
from .hub import Upload
from .keeper import FolderKeeper
from .origin import Origin
from .protocol import Data, Model, Pretrained, Scored, Task
from .recipe import make_recipe
from .results import first_entry, in_float32, scores_before, validation_losses, verdict, with_test
from .run_trainer import RunTrainer
from .saved_model import check_saved_model
from .selection import Assessment, Selection
from .shared_choices import current_sweep, shared_choices
from .tracking import track_results, tracked
from .writer import RunWriter

logger = logging.getLogger(__name__)

_AMONG_WEIGHTS = re.compile(rf"(checkpoint-\d+|{FINETUNE_FOLDER})(/|$)")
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
                logger.info("%s holds this run, finished. It is left as it is.", self.folder.path)
            if upload and on_main_process(self.folder.results).get("failed"):
                logger.warning("The model is useless, so it is not uploaded.")
            elif upload:
                on_main_process(lambda: upload.push(self.writer.own_files()))
            return on_main_process(self.folder.results) | {"output_dir": str(self.folder.path)}

    def check(self, corpus: str | None = None) -> bool:
        """Refuse what would lose something, and say whether the run is new. `corpus` is a fingerprint, once known."""
        inputs = self._inputs()
        is_new = self.recipe.overwrites or self._differs(corpus)
        if not is_new and self.folder.is_finished:
            self.folder.results()
            return False
        self.writer.check(inputs, self.task.args.auto_find_lr)
        if (start := self.task.args.resume_from_checkpoint) and (is_new or not self.folder.checkpoints()):
            defect = find_defect(Path(start)) if Path(start).is_dir() else "there is no such folder"
            if defect:
                raise UsageError(f"Cannot resume from the checkpoint {start}: {defect}.")
        return is_new

    def load(self) -> tuple[Pretrained | None, Data]:
        pretrained, args = self.task.load_pretrained(), self.task.args  # First, so that a wrong name costs no reading.
        data = self.task.load_data()
        if not self.task.has_validation(data) and (args.load_best_model_at_end or args.early_stopping_patience):
            raise UsageError("Choosing the best model or stopping early needs a validation set: set --validation_size.")
        return pretrained, data

    def choose(
        self, pretrained: Pretrained | None, data: Data, sweep: str | None = None, searches: bool = False
    ) -> Choices:
        """Let `auto_recipe` complete the recipe of a new run, now that the corpus is known."""
        if not self.recipe.is_open:
            return {}
        choose = partial(self.task.choose, data, pretrained)
        choices = on_main_process(partial(shared_choices, sweep, self.recipe, choose) if sweep else choose)
        choices = {name: choice for name, choice in choices.items() if name not in self.recipe.given}
        if searches:
            choices.pop("learning_rate", None)
        self.recipe = self.recipe.with_defaults({name: choice.value for name, choice in choices.items()})
        self.task = type(self.task)(self.recipe)
        if choices:
            logger.info(describe(choices))
        return choices

    def build(
        self, pretrained: Pretrained | None, data: Data, checkpoint: Path | None = None
    ) -> tuple[Model, RunTrainer]:
        """The model and its trainer. Trained weights go with their own vocabulary, which is not learned anew."""
        task = self.task
        origin = self._origin(checkpoint)
        weights = origin.folder.path if origin else checkpoint
        has_tokenizer = weights and (weights / "tokenizer_config.json").is_file()
        tokenizer = load_tokenizer(str(weights)) if has_tokenizer else None
        if origin:
            origin.check(task.name)
        args = task.args if task.has_validation(data) else replace(task.args, eval_strategy="no")
        set_seed(args.seed)
        model = task.build_model(data, pretrained, tokenizer)
        with _refusing():
            trainer = task.build_trainer(data, model, args)
        trainer.remarks_on_rate = "learning_rate" in self.recipe.given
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
        with TemporaryDirectory() as self.task.args.output_dir:
            trainer = self.build(pretrained, data)[1]
            minutes = expected_minutes(trainer)
        logger.info(describe_minutes(minutes, self.task.args))
        return {"dry_run": True, "settings": self.recipe.stored, "expected_minutes": minutes}

    def _origin(self, checkpoint: Path | None) -> Origin | None:
        """A continuation that has a checkpoint can do without it."""
        origin = Origin.of(self.recipe.values)
        return None if origin and checkpoint and not origin.folder.is_finished else origin

    def _differs(self, corpus: str | None) -> bool:
        """Whether the folder holds no run with this recipe. Another's work is refused."""
        folder = self.folder
        if folder.is_run:
            changes = self.recipe.changes(Role.IDENTITY, Role.FIXED)
            if corpus and not self._has_read(corpus):
                changes.append("the corpus's content has changed")
            held = "another run" if changes else "this run with another budget"
            changes += self.recipe.changes(Role.BUDGET)
        else:
            held, changes = "another run", [f"its {RECIPE_FILE} is missing"]
        if changes and folder.is_occupied and folder.was_begun:
            raise UsageError(
                f"{folder.path} holds {held}: {'; '.join(changes[:8])}. "
                "Choose another --output_dir, or start afresh with --overwrite_output_dir."
            )
        return bool(changes)

    def _has_read(self, corpus: str) -> bool:
        """Whether the run in the folder was begun on the same files."""
        record = self.folder.record()
        if corpus == record["corpus"]:
            return True
        with suppress(UsageError):
            return record["corpus"] in map(self.task.fingerprint, earlier_namings(self.recipe.values, record))
        return False

    def _inputs(self) -> list[Path]:
        """The files that the run reads. None may lie among the weights that it replaces."""
        folder, inputs = self.folder.path.resolve(), []
        for name, value in self.recipe.values.items():
            if (kind := self.recipe.declared[name].rules.path) not in ("data", "model"):
                continue
            for entry in value if isinstance(value, list) else [value]:
                path = Path(entry.partition("=")[2] if name == "extra_validation" else entry).expanduser().resolve()
                inner = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else ""
                is_replaced = _AMONG_WEIGHTS.match(inner) or (path == folder and kind == "model")
                is_resumed = name == "resume_from_checkpoint" and not self.recipe.overwrites
                if is_replaced and not (is_resumed and path == newest_checkpoint(folder)):
                    raise UsageError(
                        f"{name} is in output_dir, whose weights the run replaces. Choose another --output_dir."
                    )
                inputs += [path, *path.glob("*")] if path != folder else []
        return inputs

    def _stored_range_test(self) -> RangeTestResult | None:
        return RangeTestResult.load(path) if (path := self.folder.path / RANGE_TEST_FILE).exists() else None

    def _train(self, pretrained: Pretrained | None, data: Data, is_new: bool) -> None:
        args, path = self.task.args, self.folder.path
        start = on_main_process(lambda: (not is_new and newest_checkpoint(path)) or args.resume_from_checkpoint)
        checkpoint = Path(start) if start else None
        searches = args.auto_find_lr and not checkpoint
        model, trainer = self.build(pretrained, data, checkpoint)
        if not checkpoint:
            with _refusing():
                require_disk_space(trainer)
        if searches and not is_new:
            trainer.stored_range_test = on_main_process(self._stored_range_test)
        if self.recipe.is_open and not checkpoint and "learning_rate" not in self.recipe.given:
            with _refusing():
                logger.info(describe_minutes(expected_minutes(trainer), args))

        def begin(wandb_id: str | None) -> None:
            if is_new:
                # A range test on its own stays beside a run that was given its rate, which most likely came from it.
                self.writer.begin(self.recipe, data.fingerprint, not (args.auto_find_lr or self.folder.is_occupied))
            elif is_migrated(record := self.folder.record()):
                logger.info(
                    "%s has an older format. It is brought up to date, and goes on with today's reading of its corpus.",
                    path,
                )
                self.writer.store(replace(self.recipe, given=frozenset(record["given"])), data.fingerprint)
            with self.writer.writing() as draft:
                self.task.save_context(data, model, draft)
                if wandb_id:
                    write_json(draft / WANDB_FILE, {"id": wandb_id})

        trainer.add_callback(keeper := FolderKeeper(self.writer, searches))
        known_id = on_main_process(lambda: None if is_new or "wandb" not in args.report_to else self.folder.wandb_id())
        with tracked(args, self.recipe.stored, known_id) as wandb_id:
            try:
                on_main_process(lambda: begin(wandb_id))
                with _refusing(lambda: not keeper.has_updated):
                    fitted = self._fit(data, model, trainer, checkpoint, bool(pretrained or self._origin(checkpoint)))
                self._finish(data, model, trainer, *fitted)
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
        task, values, is_validated = self.task, self.recipe.values, self.task.has_validation(data)
        trainer.add_callback(selection := Selection(trainer, values.get("load_best_model_at_end")))
        results, start = dict[str, Any](), None
        if has_start:
            losses = validation_losses(selection.note_start()) if is_validated else {}
            in_float32(trainer)
            start = task.test(data, model)
            results = scores_before(losses | start.scores)
        results |= task.train(data, model, trainer, checkpoint)

        def assess(is_compared: bool) -> Assessment:
            in_float32(trainer)
            return task.assess(data, model, is_compared)

        best, assessment = selection.choose(results["saved_update"], assess) if is_validated else (None, Assessment())
        if best:
            results |= validation_losses(best.scores) | {"saved_update": best.step}
            results["best_eval_nll"] = min(results["best_eval_nll"], results["eval_nll"])
        in_float32(trainer)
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


@contextmanager
def _refusing(is_starting: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Before any update, these errors are a library's word on a setting."""
    try:
        yield
    except (ValueError, ImportError) as error:
        if isinstance(error, UsageError) or not is_starting():
            raise
        raise UsageError(f"Training cannot start: {first_line(error)}.") from error
