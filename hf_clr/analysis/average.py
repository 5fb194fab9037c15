"""Average the weights of a run's last checkpoints."""

from pathlib import Path
from typing import Any

from ..config.declaring import COUNT
from ..config.recipes import TRANSLATION
from ..errors import UsageError
from ..models.loading import load_tokenizer
from ..models.profile import TextProfile
from ..runs.decoding_settings import decode_as
from ..storage.manifest import list_checkpoints
from ..storage.ownership import OwnedFiles, output_folder
from ..tasks.table import task_of_model, task_part


def average(run: str | Path, output_dir: str | Path, *, last: int) -> Path:
    """Write a model whose weights are the mean of a run's last checkpoints, as `hf-clr average` does.

    Args:
        run: The run's folder. It is left as it is.
        output_dir: The new model's folder.
        last: How many checkpoints to average. Any LoRA adapters are merged first.

    Returns:
        `output_dir`, which `translate`, `evaluate` and `export` take as they take a run. It has the run's
        decoding settings.

    Example:
        ```python
        hf_clr.average("out/mine", "out/mine-averaged", last=5)
        ```
    """
    COUNT.check("last", last)
    source = Path(run).expanduser()
    folder = output_folder(output_dir)
    if not source.is_dir():
        raise UsageError(f"There is no folder {source}.")
    if len(checkpoints := list_checkpoints(source)[-int(last) :]) < last:
        raise UsageError(
            f"{source} has {len(checkpoints)} checkpoints, not {last}. save_total_limit keeps it to so few."
        )
    if folder.resolve() in (path.resolve() for path in (source, *list_checkpoints(source))):
        raise UsageError(f"{folder} holds the run's own model. Choose another --output_dir.")
    files = OwnedFiles(folder, "average")
    files.check(path.name for path in checkpoints[-1].iterdir() if path.name.startswith(("config", "model", "token")))

    task = task_of_model(checkpoints[-1])
    sums: dict[str, Any] = {}
    for checkpoint in checkpoints:
        model = task_part(task, "load")(str(checkpoint))
        for name, weight in model.state_dict().items():
            sums[name] = sums.get(name, 0) + weight.double()
    model.load_state_dict({name: total / len(checkpoints) for name, total in sums.items()})
    model.config.use_cache = True  # Trainer turned it off.
    decode_as(source, model)
    with files.writing() as draft:
        model.save_pretrained(draft)
        load_tokenizer(str(checkpoints[-1])).save_pretrained(draft)
        if learned := task_part(task, "trained_on")(checkpoints[-1]):
            learned.save(draft)
        if task == TRANSLATION:
            TextProfile.load(checkpoints[-1]).save(draft)
    return folder
