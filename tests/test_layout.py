"""Imports point one way, are lazy, and change nothing."""

import ast
import sys
from importlib.util import resolve_name

import pytest
from helpers import ROOT, run

import hf_clr

LAYERS = ["cli", "study", "tasks", "translation", "language_model", "runs", "corpora", "training", "range_test"]
LAYERS += ["models", "optimizers", "schedules", "recipes", "keywords"]


def test_imports_point_down_the_layers():
    def depth(module):
        name = [*module.split("."), ""][1]
        return LAYERS.index(name) if name in LAYERS else len(LAYERS)

    assert {path.parent.name for path in (ROOT / "hf_clr").glob("*/__init__.py")} == {*LAYERS} - {"tasks"}
    for path in (ROOT / "hf_clr").rglob("*.py"):
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level and not (package == "hf_clr" and "__" in path.name):
                imported = resolve_name("." * node.level + (node.module or ""), package)
                assert depth(imported) >= depth(f"{package}.{path.stem}"), f"{path} imports {imported}"
                assert not (package.startswith("hf_clr.translation") and imported.startswith("hf_clr.language_model"))


def test_imports_are_lazy_and_leave_the_process_alone():
    script = """
import logging, os, signal, sys
from hf_clr.cli import main
main(["--help"])
import hf_clr.runs.folder
assert "torch" not in sys.modules

from transformers import Seq2SeqTrainer
import torch
state = lambda: (dict(os.environ), signal.getsignal(signal.SIGTERM), torch.get_num_threads(), logging.root.handlers[:])
before = state()
from hf_clr import CLRSeq2SeqTrainer, find_learning_rate
assert state() == before and not {"wandb", "matplotlib"} & {*sys.modules}
"""
    assert "range-test" in run([sys.executable, "-c", script]).stdout


@pytest.mark.parametrize("name", hf_clr.__all__)
def test_every_public_name_is_there_and_documented(name):
    assert getattr(hf_clr, name).__doc__
    assert any(f"`{name}" in page.read_text() for page in (ROOT / "docs").glob("*.md"))
