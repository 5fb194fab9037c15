"""Imports point one way, are lazy, and change nothing."""

import ast
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest
from helpers import ROOT, run

LAYERS = ["cli", "analysis", "tasks", "runs", "trainer", "scoring", "decoding", "corpora", "auto", "range_test"]
LAYERS += ["models", "optim", "data", "config", "_upstream", "runtime", "storage"]


def read_imports(package):
    """What each module imports of its own package, at any depth: in functions and under TYPE_CHECKING too."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }

    def imported(path):
        here = ".".join(path.parent.relative_to(package.parent).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), here)
                yield from (name if (name := f"{base}.{alias.name}") in paths else base for alias in node.names)

    return {module: {*imported(path)} & {*paths} for module, path in paths.items()}


def find_circle(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return None


# The top module names the public ones for editors, and imports none of them.
IMPORTS = read_imports(ROOT / "hf_clr") | {"hf_clr": set(), "hf_clr.__main__": set()}


def test_imports_point_down_the_layers():
    def depth(module):
        name = [*module.split("."), ""][1]
        return LAYERS.index(name) if name in LAYERS else len(LAYERS)

    assert {path.parent.name for path in (ROOT / "hf_clr").glob("*/__init__.py")} == {*LAYERS} - {"_upstream"}
    for module, imports in IMPORTS.items():
        for imported in imports:
            assert depth(imported) >= depth(module), f"{module} imports {imported}"
            assert not (module.startswith("hf_clr.tasks.translation") and ".language_model" in imported)


def test_no_modules_import_each_other_in_a_circle():
    assert find_circle(IMPORTS) is None


@pytest.mark.parametrize(
    "way_back",
    ["if TYPE_CHECKING:\n    from .result import Result", "def draw():\n    from . import result", "import toy.result"],
)
def test_a_circle_is_seen_however_it_is_written(tmp_path, way_back):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy" / "result.py").write_text("from .picture import draw")
    (tmp_path / "toy" / "picture.py").write_text(way_back)
    assert {*find_circle(read_imports(tmp_path / "toy"))} == {"toy.result", "toy.picture"}


@pytest.mark.slow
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
