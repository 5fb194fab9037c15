"""Refuse a run whose checkpoints cannot fit on its disk, before it trains."""

import math
import shutil

from ..errors import UsageError
from .run_trainer import RunTrainer

# The numbers that an optimizer keeps for each weight. For any other we count none, so as to refuse no run that fits.
_MOMENTS = {"adam": 2, "muon": 1}
# The state that the guard can go back to, and the next one while it is written.
_REWIND_STATES = 2


def require_disk_space(trainer: RunTrainer) -> None:
    """Compare the least that a new run will write with what is free."""
    args = trainer.args
    weights = list(trainer.model.parameters())
    model_bytes = sum(weight.nbytes for weight in weights)
    trained_bytes = sum(weight.nbytes for weight in weights if weight.requires_grad)
    moments = next((count for name, count in _MOMENTS.items() if name in args.optimizer_name), 0)
    checkpoint_bytes = trained_bytes * (1 if args.save_only_model else 1 + moments)
    if trainer.is_fsdp_enabled and not args.save_only_model:  # FSDP resumes from a second copy of the weights.
        checkpoint_bytes += trained_bytes

    checkpoints = _most_checkpoints(trainer) + (_REWIND_STATES if args.on_collapse == "rewind" else 0)
    needed = checkpoints * checkpoint_bytes + model_bytes
    free = shutil.disk_usage(args.output_dir).free
    if needed > free:
        raise UsageError(
            f"This run needs about {needed / 1e9:,.2f} GB for its model and {checkpoints} checkpoints, and the disk "
            f"of {args.output_dir} has {free / 1e9:,.2f} GB free. Make room, choose another --output_dir, or keep "
            "fewer checkpoints with --save_total_limit."
        )


def _most_checkpoints(trainer: RunTrainer) -> int:
    args = trainer.args
    if args.save_strategy == "no":
        return 0
    if args.max_minutes or args.early_stopping_patience or args.save_strategy == "best":
        return 1  # The number is not known beforehand.
    epochs, *_, updates = trainer.set_initial_training_values(args, trainer.get_train_dataloader())
    if args.save_strategy == "epoch":
        written = epochs
    else:
        written = math.ceil(1 / args.save_steps if args.save_steps < 1 else updates / args.save_steps)
    return min(written, args.save_total_limit or written)
