"""Weights & Biases, for runs that ask for it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

from ..errors import UsageError, first_line

_SAMPLES = 20
_COLUMNS = ("source", "translation", "reference")


def sweep_trial() -> str | None:
    """The id of the trial that `wandb agent` started this process for."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


@contextmanager
def tracked(args: Any, settings: Mapping[str, Any], known_id: str | None = None) -> Iterator[str | None]:
    """Open a W&B run, or the known one again, and yield its id."""
    if "wandb" not in args.report_to or args.process_index:
        yield None
        return
    import wandb

    if wandb.run is not None:  # The caller's own run is the caller's to finish.
        yield None
        return
    known: dict[str, Any] = {"id": known_id, "resume": "allow"} if known_id else {}
    project = None if sweep_trial() else os.environ.get("WANDB_PROJECT", args.project)
    try:
        run = wandb.init(project=project, name=args.run_name, config=dict(settings), **known)
    except wandb.Error as error:
        raise UsageError(f"W&B did not start: {first_line(error)}. Log in, or set WANDB_MODE=offline.") from error
    with run:
        yield run.id


def track_results(args: Any, results: Mapping[str, Any], samples: Sequence[Sequence[str]]) -> None:
    if "wandb" not in args.report_to or args.process_index:
        return
    import wandb

    named = {name.replace("_", "/", name.startswith(("test_", "eval_"))): value for name, value in results.items()}
    if samples:
        # A wandb.Table would add an artifact to every trial of a sweep.
        rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in [_COLUMNS, *samples[:_SAMPLES]])
        named["test/samples"] = wandb.Html(f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>")
    wandb.log(named)
