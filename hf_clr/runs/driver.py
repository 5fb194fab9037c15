"""The life of a run, whatever its task: check, lock, train and finish."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic

from transformers import TrainerCallback, set_seed

from ..corpora.run_files import RANGE_TEST_FILES
from ..corpora.splits import LOCATIONS
from ..errors import DivergenceError, UsageError, first_line
from ..files import write_json
from ..models.loading import load_tokenizer
from ..range_test.result import RANGE_TEST_FILE, RangeTestResult
from ..training.checkpoints import find_defect, newest_checkpoint
from ..training.processes import on_main_process
from . import folder as names
from .curves import draw_curves
from .hub import push
from .identity import budget, identity
from .origin import Origin
from .settings import settle
from .task import Data, Model, Pretrained, Task
from .tracking import track_results, tracked
from .writer import RunWriter

logger = logging.getLogger(__name__)

_MODEL_INPUTS = ("model_name_or_path", "resume_from_checkpoint", "generation_config", "tokenizer_name", "continue_from")
_AMONG_WEIGHTS = re.compile(rf"(checkpoint-\d+|{names.FINETUNE_FOLDER})(/|$)")
_TEST_FILES = (names.SOURCES_FILE, names.TRANSLATIONS_FILE, names.REFERENCES_FILE)


class Run(Generic[Data, Model]):
    """A task with its recipe and its folder. Building one checks the settings, and writes nothing."""

    def __init__(self, kind: type[Task[Data, Model]], given: Mapping[str, Any]) -> None:
        self.recipe = settle(kind.name, kind.classes, given, kind.defaults)
        self.task = kind(self.recipe)
        self.folder = self.recipe.folder
        self.writer = RunWriter(self.folder)

    def train(self) -> dict[str, Any]:
        """Start the run, resume it, or leave it finished. Returns its results, and `output_dir`."""
        on_main_process(self.check)
        pretrained, data = self.load()
        with self.locked():
            is_new = on_main_process(lambda: self.check(data.fingerprint))
            if is_new or not on_main_process(lambda: self.folder.is_finished):
                self._train(pretrained, data, is_new)
            else:
                logger.info("%s holds this run, finished. It is left as it is.", self.folder.path)
            if self.task.args.push_to_hub:
                on_main_process(lambda: push(self.folder, self.task.args))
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

    def build(self, pretrained: Pretrained | None, data: Data, checkpoint: Path | None = None) -> tuple[Model, Any]:
        """The model and its trainer. Trained weights go with their own vocabulary, which is not learned anew."""
        task = self.task
        origin = None if checkpoint else Origin.of(self.recipe.values)
        weights = origin.folder.path if origin else checkpoint
        has_tokenizer = weights and not pretrained and (weights / "tokenizer_config.json").is_file()
        tokenizer = load_tokenizer(str(weights)) if has_tokenizer else None
        if origin:
            origin.check(task.name)
        args = task.args if task.has_validation(data) else replace(task.args, eval_strategy="no")
        set_seed(args.seed)
        model = task.build_model(data, pretrained, tokenizer)
        with _refusing():
            trainer = task.build_trainer(data, model, args)
        if origin:
            origin.hand_over(trainer)
        return model, trainer

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            on_main_process(lambda: stack.enter_context(self.writer.locked()))
            yield

    def begin(self, corpus: str, keeps_range_test: bool) -> None:
        """Delete the folder's earlier run, and store this one's recipe."""
        record: dict[str, Any] = {"task": self.recipe.task, "corpus": corpus, "reading": names.READING}
        record |= {"defaults": [*self.recipe.new_defaults]} if self.recipe.new_defaults else {}
        self.writer.begin(self.recipe.values, record, keeps_range_test)

    def _differs(self, corpus: str | None) -> bool:
        """Whether the folder holds no run with this recipe. Another's work is refused."""
        folder = self.folder
        if folder.is_run:
            changes = self.recipe.changes(identity)
            changes += ["the corpus's content has changed"] * (corpus not in (None, folder.record()["corpus"]))
            held = "another run" if changes else "this run with another budget"
            changes += self.recipe.changes(budget)
        else:
            held, changes = "another run", [f"its {names.RECIPE_FILE} is missing"]
        if changes and folder.is_occupied and folder.was_begun:
            raise UsageError(
                f"{folder.path} holds {held}: {'; '.join(changes[:8])}. "
                "Choose another --output_dir, or start afresh with --overwrite_output_dir."
            )
        return bool(changes)

    def _inputs(self) -> list[Path]:
        """The files that the run reads. None may lie among the weights that it replaces."""
        folder, inputs = self.folder.path.resolve(), []
        for name in filter(
            self.recipe.values.get, (*LOCATIONS, "synthetic_file", "extra_validation", "metrics", *_MODEL_INPUTS)
        ):
            value = self.recipe.values[name]
            value = [entry.partition("=")[2] for entry in value] if name == "extra_validation" else value
            for path in (
                Path(str(each)).expanduser().resolve() for each in (value if type(value) is list else [value])
            ):
                inner = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else ""
                is_replaced = _AMONG_WEIGHTS.match(inner) or (path == folder and name in _MODEL_INPUTS)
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
        if searches and not is_new:
            trainer.stored_range_test = on_main_process(self._stored_range_test)

        def begin() -> None:
            if is_new:
                # A range test on its own stays beside a run that was given its rate, which most likely came from it.
                self.begin(data.fingerprint, searches or not (args.auto_find_lr or self.folder.is_occupied))
            with self.writer.writing() as draft:
                self.task.save_context(data, model, draft)
                if wandb_id:
                    write_json(draft / names.WANDB_FILE, {"id": wandb_id})

        known_id = on_main_process(lambda: None if is_new or "wandb" not in args.report_to else self.folder.wandb_id())
        with tracked(args, self.recipe.values, known_id) as wandb_id:
            with self._starting(trainer, begin, is_new, searches):
                results = self.task.train(data, model, trainer, checkpoint)
            self._finish(data, model, trainer, results)

    @contextmanager
    def _starting(self, trainer: Any, begin: Callable[[], None], is_new: bool, searches: bool) -> Iterator[None]:
        """An earlier run stays whole until the new one has made an update, and so has passed every check."""
        replaces = on_main_process(lambda: is_new and self.folder.was_begun)
        earlier_test = on_main_process(self.writer.make_way_for_range_test) if searches else {}

        def after_first_update() -> None:
            if replaces:
                begin()
            if searches:
                self.writer.files.adopt(RANGE_TEST_FILES)

        if not replaces:
            on_main_process(begin)
        trainer.add_callback(first_update := _AtFirstUpdate(after_first_update))
        try:
            with _refusing(lambda: not first_update.is_past):
                yield
        except DivergenceError as error:
            if trainer.is_world_process_zero() and (first_update.is_past or not replaces):
                self.writer.write_text(names.FAILURE_FILE, f"{error}\n")
            raise
        finally:
            if searches and replaces and not first_update.is_past and trainer.is_world_process_zero():
                self.writer.restore_range_test(earlier_test)

    def _finish(self, data: Data, model: Model, trainer: Any, results: dict[str, Any]) -> None:
        """The model goes first, so that a failure in testing cannot cost it. The results go last, and end the run."""

        def save_model() -> None:
            with self.writer.writing() as draft:
                model.network.save_pretrained(draft)
                model.tokenizer.save_pretrained(draft)
                trainer.state.save_to_json(draft / names.STATE_FILE)
                draw_curves(trainer.state.log_history, trainer.plan, trainer.guard.trouble, draft / names.CURVES_FILE)

        def save_results() -> None:
            with self.writer.writing() as draft:
                for name, lines in zip(_TEST_FILES, zip(*test.rows, strict=True), strict=False):
                    text = "".join(f"{' '.join(line.splitlines())}\n" for line in lines)
                    (draft / name).write_text(text, encoding="utf-8")
                card = self.task.card(data, model, trainer, results)
                (draft / self.writer.card_name()).write_text(card.text(), encoding="utf-8")
            self.writer.files.delete([names.FAILURE_FILE])
            with self.writer.writing() as draft:
                write_json(draft / names.RESULTS_FILE, results)

        model.network.config.use_cache = True  # Trainer turned it off.
        on_main_process(save_model)
        test = self.task.test(data, model)
        results = results | test.scores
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


class _AtFirstUpdate(TrainerCallback):
    """Acts once, on the main process, before anything can be saved. A run that has no update left acts at its end."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action, self.is_past = action, False

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        if not self.is_past:
            self.is_past = True
            on_main_process(self.action)

    on_train_end = on_optimizer_step
