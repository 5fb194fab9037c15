"""Token batches have hundreds of shapes, and a CPU compiles a kernel for each."""

import os
import subprocess
import sys

import pytest

MANY_SHAPES = """
from hf_clr.cli.process import tune_allocator

tune_allocator()

import psutil
import torch

from hf_clr.models.kernels import linear

def multiply(counts_of_rows):
    for rows in counts_of_rows:
        for dtype in (torch.float32, torch.bfloat16):
            linear(torch.ones(rows, 128, dtype=dtype), torch.ones(128, 128, dtype=dtype))
    return psutil.Process().memory_info().rss

before = multiply(range(700, 500, -1))
print(multiply(range(500, 100, -1)) - before)
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_shapes_that_a_command_has_met():
    untuned = {name: value for name, value in os.environ.items() if not name.endswith("CACHE_CAPACITY")}
    done = subprocess.run([sys.executable, "-c", MANY_SHAPES], env=untuned, capture_output=True, text=True, check=True)
    growth = int(done.stdout.splitlines()[-1])  # In W&B's offline mode, transformers prints a notice first.
    assert growth < 20e6
