import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from accelerate.utils import compare_versions
from helpers import ROOT, as_flags, free_port, marian, on_two_processes, quick_settings, run, trainer
from two_process_checks import measure

import hf_clr


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    run(on_two_processes(ROOT / "tests" / "two_process_checks.py", folder))
    ranks = [torch.load(folder / f"rank{rank}.pt") for rank in (0, 1)]
    assert [rank["size"] for rank in ranks] == [2, 2]
    return folder, ranks


@pytest.mark.slow
def test_two_processes_give_one_processes_losses_weights_rates_and_predictions(tmp_path, launched):
    for name, expected in measure(tmp_path, 1).items():
        for rank in launched[1]:
            torch.testing.assert_close(rank[name], expected, atol=1e-5, rtol=1e-4, msg=name)


@pytest.mark.slow
def test_ranks_agree_after_a_search_and_after_a_resume_in_a_later_epoch(launched):
    first, second = launched[1]
    assert first["peak"] == second["peak"] and first["stopped"] == second["stopped"] == 5
    assert all(
        torch.equal(rank[name], first["alone"]) for rank in (first, second) for name in ("alone", "searched", "resumed")
    )


@pytest.mark.slow
def test_ranks_agree_on_the_average_and_resume_it(launched):
    first, second = launched[1]
    assert first["began"] == second["began"] and first["began"][0] < 10
    assert all(torch.equal(average, first["averages"][0]) for average in first["averages"] + second["averages"])


@pytest.mark.slow
def test_ranks_rewind_together_and_agree_on_a_deadline(launched):
    first, second = launched[1]
    assert first["guard"] == second["guard"] and first["guard"]["rewinds"] == 1
    assert all(torch.equal(weights, first["rewound"][0]) for weights in first["rewound"] + second["rewound"])


@pytest.mark.slow
def test_resuming_on_another_number_of_processes_is_refused(tmp_path, launched):
    with pytest.raises(hf_clr.UsageError, match="number of processes was 2 and is now 1"):
        trainer(tmp_path, marian(), max_tokens=30).train(str(launched[0] / "checkpoint-2"))


@pytest.mark.skipif(
    compare_versions("accelerate", "<", "1.16"), reason="older accelerate may join the launcher, and wait"
)
def test_a_launcher_that_the_process_does_not_see_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    with pytest.raises(hf_clr.UsageError, match="WORLD_SIZE"):
        hf_clr.CLRTrainingArguments(str(tmp_path))


@pytest.mark.slow
def test_two_launchers_train_as_two_machines(tmp_path, corpus):
    config = ROOT / "recipes" / "accelerate" / "multi-machine.yaml"
    launcher = [sys.executable, "-m", "accelerate.commands.launch", f"--config_file={config}", "--num_processes=2"]
    launcher += ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    command = ["-m", "hf_clr", "train", *as_flags(quick_settings(corpus, tmp_path, generation_max_length=4))]
    with ThreadPoolExecutor(2) as machines:
        outputs = [*machines.map(lambda rank: run([*launcher, f"--machine_rank={rank}", *command]).stdout, (0, 1))]
    assert ["Test BLEU" in output for output in outputs] == [True, False]
    assert len(list((tmp_path / "checkpoint-3").glob("rng_state*"))) == 2


RECIPE = ROOT / "recipes" / "multi30k.yaml"
CYCLES = {"step_size": 2, "max_steps": 6, "generation_max_length": 6}


@pytest.fixture(scope="module")
def command(tmp_path_factory, corpus):
    """The folder of `hf-clr train` on two processes, and what it printed. Each process then lists its threads."""
    folder = tmp_path_factory.mktemp("command")
    script = folder / "threads.py"
    script.write_text(
        "import pathlib, hf_clr.cli\n"
        "hf_clr.cli.main()\n"
        "print('threads:', [name.read_text() for name in pathlib.Path('/proc/self/task').glob('*/comm')])"
    )
    flags = as_flags(quick_settings(corpus, folder / "run", **CYCLES))
    return folder / "run", run(on_two_processes(script, "train", RECIPE, *flags)).stdout


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_thread_of_the_process_group_outlives_a_command(command):
    _, printed = command
    assert printed.count("threads:") == 2 and "gloo" not in printed


@pytest.mark.slow
def test_the_command_line_runs_on_two_processes_at_one_processes_rates(tmp_path, corpus, command):
    def rates(folder):
        history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
        return [entry["learning_rate"] for entry in history if "learning_rate" in entry]

    two, printed = command
    hf_clr.train(RECIPE, **quick_settings(corpus, tmp_path, **CYCLES))
    assert printed.count("Test BLEU") == 1 and len(list((two / "checkpoint-6").glob("rng_state*"))) == 2
    assert rates(two) == rates(tmp_path) and len(rates(tmp_path)) == 6
    sources = (corpus / "test.de").read_text().splitlines()
    assert (two / "test_translations.txt").read_text().splitlines() == hf_clr.translate(two, sources)
