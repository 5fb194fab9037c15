"""Weights & Biases, for runs that ask for it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

from ..errors import UsageError, first_line
from ..files import read_json, write_json

_RUN_FILE = "wandb_run.json"


def sweep_trial() -> str | None:
    """The id of the trial that `wandb agent` started this process for."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


@contextmanager
def tracked(args: Any, settings: dict[str, Any]) -> Iterator[None]:
    """Open the folder's W&B run, which is the same one each time that training resumes."""
    if "wandb" not in args.report_to or args.process_index:
        yield
        return
    import wandb

    if wandb.run is not None:  # The caller's own run is the caller's to finish.
        yield
        return
    stored = Path(args.output_dir, _RUN_FILE)
    known = {"id": read_json(stored)["id"], "resume": "allow"} if stored.is_file() else {}
    project = None if sweep_trial() else os.environ.get("WANDB_PROJECT", args.project)
    config = {name: value for name, value in settings.items() if name != "hub_token"}
    try:
        run = wandb.init(project=project, name=args.run_name, config=config, **known)
    except wandb.Error as error:
        raise UsageError(f"W&B did not start: {first_line(error)}. Log in, or set WANDB_MODE=offline.") from error
    with run:
        write_json(stored, {"id": run.id})
        yield


def track_results(args: Any, results: dict[str, Any], columns: Sequence[str] = (), samples: Sequence[Any] = ()) -> None:
    if "wandb" not in args.report_to or args.process_index:
        return
    import wandb

    named = {name.replace("_", "/", name.startswith(("test_", "eval_"))): value for name, value in results.items()}
    if samples:
        # A wandb.Table would add an artifact to every trial of a sweep.
        rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in [columns, *samples])
        named["test/samples"] = wandb.Html(f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>")
    wandb.log(named)
