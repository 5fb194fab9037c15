"""`make check-gpu`: the tests in each precision, the speed table and the race, written up for the docs."""

import os
import subprocess
import sys
from pathlib import Path

from .records import corpus

REPORT = Path("out/check-device.md")
PARTS = {
    "Tests": ["pytest", "--quiet", "--no-header", "--disable-warnings", "tests/runtime/test_on_device.py"],
    "Speed": ["benchmarks.models.speed", "tiny", "small"],
    "The race": ["benchmarks.optim.race", "clock", "captions"],
}


def main(device):
    if device not in ("cuda", "cpu"):
        sys.exit("DEVICE is cuda or cpu.")
    os.environ.update({"HF_CLR_DEVICE": device, "ROUNDS": "1"} | {"cpu": {"CUDA_VISIBLE_DEVICES": ""}}.get(device, {}))
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. The Makefile's first line says how to choose its build.")
    for name in ("multi30k", "iwslt14-partial"):
        corpus(name)
    REPORT.parent.mkdir(exist_ok=True)
    sections, failed = [f"# torch {torch.__version__} on {device}"], []
    for title, command in PARTS.items():
        done = subprocess.run([sys.executable, "-m", *command], stdout=subprocess.PIPE, text=True)
        failed += [title] * bool(done.returncode)
        sections.append(f"## {title}\n\n{done.stdout.strip()}")
        print(sections[-1], end="\n\n", flush=True)
        REPORT.write_text("\n\n".join(sections) + "\n")
    print(f"The figures are in {REPORT}, and the trials in benchmarks/results/.")
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1])
