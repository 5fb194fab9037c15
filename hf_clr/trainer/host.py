"""What a part may know of the trainer that holds it, and how a part's state gets into a checkpoint."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState

from ..storage.files import read_json

if TYPE_CHECKING:
    from accelerate import Accelerator
    from transformers import PreTrainedModel, TrainingArguments
    from transformers.trainer_callback import CallbackHandler

    from ..corpora.monolingual import MonolingualText


class Host(Protocol):
    """The stock Trainer's public side, and a few hooks. It has no parts, so that they cannot reach each other."""

    args: "TrainingArguments"  # With those of `CLRArgumentsMixin`.
    state: TrainerState
    control: TrainerControl
    model: "PreTrainedModel"
    accelerator: "Accelerator"
    callback_handler: "CallbackHandler"
    optimizer: Any
    optimizer_cls_and_kwargs: Any
    lr_scheduler: Any
    processing_class: Any
    data_collator: Callable[..., Any]
    train_dataset: Any
    eval_dataset: Any
    compute_loss_func: Callable[..., Tensor] | None
    compute_metrics: Any
    gather_function: Callable[..., Any]
    model_accepts_loss_kwargs: bool
    is_model_parallel: bool
    is_deepspeed_enabled: bool
    is_fsdp_enabled: bool
    has_final_config: bool  # Whether a start must leave the scale of the embeddings as the config has it.
    always_halves: bool  # Whether batches are halved when memory runs out, even with no `auto_recipe`.

    def add_callback(self, callback: TrainerCallback) -> None: ...

    def remove_callback(self, callback: TrainerCallback) -> None: ...

    def compute_loss_context_manager(self) -> Any: ...

    def planned_updates(self) -> int:
        """The run's length, before it has begun."""

    @property
    def monolingual_text(self) -> "MonolingualText":
        """The clean lines of `monolingual_file`."""

    def prepare_batch(self, batch: dict[str, Any]) -> dict[str, Any]: ...

    def row_nll(self, batch: dict[str, Tensor]) -> Tensor: ...

    def run_folder(self) -> Path: ...

    def save_checkpoint(self) -> None: ...

    def write_checkpoint(self, aside: Path | None = None) -> None: ...

    def write_stock_checkpoint(self, parent: Path) -> None: ...


class Stateful(Protocol):
    """A part whose state is a JSON file in each checkpoint. With no state, it has no file."""

    state_file: str

    def state_dict(self) -> dict[str, Any] | None: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def restore(part: Stateful, checkpoint: Path | None) -> bool:
    """Load a part's state. Return False if there is no checkpoint, or if it lacks this part, as a stock one does."""
    if checkpoint is None or not (checkpoint / part.state_file).is_file():
        return False
    part.load_state_dict(read_json(checkpoint / part.state_file))
    return True
