"""`make check-gpu [PARTS="NAME ..."]`: tests and benchmarks on this machine's cards, written up for the docs.

Each part is a command of its own, and is meant to take under ten minutes on a card. None has been run on one.
The paper's 50 epochs may take longer, so that part saves and stops in time, and goes on when it is given again.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from .records import corpus

REPORT = Path("out/check-device.md")
SECTIONS = Path("out/check-device")
TESTS = "pytest --quiet --no-header --disable-warnings tests/runtime/test_on_device.py"


class Part(NamedTuple):
    """`command` follows `python -m`. With `most_minutes`, it is then told to stop."""

    title: str
    command: str
    corpora: tuple[str, ...] = ()
    most_minutes: float | None = None


PARTS = {
    "tests": Part("Whole runs in each precision", f"{TESTS} --deselect tests/runtime/test_on_device.py::test_sharded"),
    "sharding": Part("Whole runs under FSDP2, on all the cards", f"{TESTS} -k test_sharded"),
    "speed": Part("Speed", "benchmarks.models.speed tiny small", ("multi30k", "iwslt14-partial")),
    "race": Part("The race", "benchmarks.optim.race clock captions", ("multi30k",)),
    "lora-cost": Part("LoRA on a bf16 base, beside TRL", "benchmarks.models.lora cost", ("chat",)),
    "lora-quality": Part("LoRA on a bf16 base, beside float32", "benchmarks.models.lora quality", ("chat",)),
    "memory": Part("Predicted and measured memory", "benchmarks.models.memory families counts"),
    "large": Part("A model of three billion weights", "benchmarks.models.memory large"),
    "paper": Part("The paper's recipe on IWSLT15", "benchmarks.auto.whole_corpus paper", ("iwslt15-en-vi",), 9),
}


def run(name):
    """Return what the part printed, and whether it failed."""
    part = PARTS[name]
    with subprocess.Popen([sys.executable, "-m", *part.command.split()], stdout=subprocess.PIPE, text=True) as process:
        try:
            printed, _ = process.communicate(timeout=part.most_minutes and 60 * part.most_minutes)
        except subprocess.TimeoutExpired:
            process.terminate()  # A run then saves a checkpoint.
            process.communicate()
            return f"Unfinished after {part.most_minutes:g} minutes. `make check-gpu PARTS={name}` goes on.", False
    return printed.strip(), process.returncode != 0


def main(device, *names):
    if device not in ("cuda", "cpu"):
        sys.exit("DEVICE is cuda or cpu.")
    if unknown := [name for name in names if name not in PARTS]:
        sys.exit(f"There is no part {unknown[0]}. PARTS takes {', '.join(PARTS)}.")
    names = names or tuple(PARTS)
    os.environ.update({"HF_CLR_DEVICE": device, "ROUNDS": "1"} | {"cpu": {"CUDA_VISIBLE_DEVICES": ""}}.get(device, {}))
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. The Makefile's first line says how to choose its build.")
    for name in names:
        for needed in PARTS[name].corpora:
            corpus(needed)

    SECTIONS.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in names:
        printed, has_failed = run(name)
        if has_failed:
            failed.append(name)
        status = "Failed with" if has_failed else "With"
        section = f"## {PARTS[name].title}\n\n{status} torch {torch.__version__} on {device}.\n\n{printed}\n"
        print(section, flush=True)
        (SECTIONS / f"{name}.md").write_text(section)
        # The report keeps the parts of earlier commands too.
        REPORT.write_text("\n".join(path.read_text() for each in PARTS for path in SECTIONS.glob(f"{each}.md")))
    print(f"The figures are in {REPORT}, and the trials in benchmarks/results/.")
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
