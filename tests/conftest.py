import logging
import os
import sys
import tempfile
import warnings

# Before any library reads them: tests use their own caches, and reach no W&B server but their own.
os.environ.setdefault("HF_CLR_TEST_CACHE", tempfile.mkdtemp(prefix="hf-clr-tests-"))
os.environ["HF_DATASETS_CACHE"] = os.path.join(os.environ["HF_CLR_TEST_CACHE"], "datasets")  # noqa: PTH118
os.environ["HF_MODULES_CACHE"] = os.path.join(os.environ["HF_CLR_TEST_CACHE"], "modules")  # noqa: PTH118
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer that is built.

from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# These files have a few long tests. Left to the end, they would keep one core waiting.
LONG_FILES = (
    "test_demo",
    "test_docs",
    "test_kills",
    "test_processes",
    "test_recipes",
    "test_sharding",
    "test_sweep",
    "test_wandb",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.name.startswith(LONG_FILES))


def pytest_collection_finish():
    from overheads import cut_overheads

    cut_overheads()


@pytest.fixture(scope="module", autouse=True)
def _frozen_imports():
    """Some libraries are imported only by the first test that needs them."""
    from overheads import freeze_imports

    freeze_imports()


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Pytest's own is named for the test, so any message with a path in it would match the words of that name."""
    return tmp_path_factory.mktemp("t")


@pytest.fixture(autouse=True)
def _own_output(tmp_path, monkeypatch):
    """The command line points logging and warnings at the stream of the test that called it."""
    monkeypatch.setenv("WANDB_DIR", str(tmp_path))
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    yield
    logger = logging.getLogger("hf_clr")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)  # Hypothesis refuses to draw floats while they are flushed.


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("HF_CLR_DATA"):
        pytest.skip("HF_CLR_DATA does not name a folder of corpora")
    return Path(os.environ["HF_CLR_DATA"]).resolve()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    from helpers import write_corpus

    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, corpus):
    """A model that has learned enough to end its sentences."""
    from helpers import quick_settings

    import hf_clr

    folder = tmp_path_factory.mktemp("run")
    hf_clr.train(**quick_settings(corpus, folder, max_steps=None, num_train_epochs=6))
    return folder


@pytest.fixture
def clock(monkeypatch):
    """The deadline's clock, which only the updates move."""
    from hf_clr import CLRSeq2SeqTrainer

    clock = SimpleNamespace(now=0.0, pace=lambda: 1.0)

    def training_step(self, *args, stock=CLRSeq2SeqTrainer.training_step):
        clock.now += clock.pace()
        return stock(self, *args)

    monkeypatch.setattr(CLRSeq2SeqTrainer, "training_step", training_step)
    for module in ("trainer.deadline", "range_test.search"):
        monkeypatch.setattr(f"hf_clr.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns its status, its output and its errors."""
    from hf_clr.cli import main

    def run(*words, **flags):
        capsys.readouterr()
        try:
            main([*map(str, words), *(f"--{name}={value}" for name, value in flags.items())])
            status = 0
        except SystemExit as stop:
            status = stop.code or 0
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def refusal(cli):
    """The message of a command that must be refused with one line."""

    def run(*words, **flags):
        status, output, errors = cli(*words, **flags)
        assert status == 2 and not output and "Training:" not in errors
        assert errors.splitlines()[-1].startswith("hf-clr: error: ")
        return errors.splitlines()[-1]

    return run
