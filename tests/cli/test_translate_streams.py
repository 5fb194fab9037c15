"""`translate` as a Unix filter: what it reads, where it writes, and what it never overwrites."""

import io
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from hf_clr.cli.streams import Windows
from hf_clr.data.lines import read_lines
from hf_clr.decoding.transformers_engine import TransformersEngine


@pytest.fixture
def source(corpus, tmp_path):
    path = tmp_path / "input.de"
    path.write_text("".join((corpus / "test.de").read_text().splitlines(keepends=True)[:2]))
    return path


@pytest.fixture
def expected(finished_run):
    return "".join((finished_run / "test_translations.txt").read_text().splitlines(keepends=True)[:2])


@pytest.mark.slow
def test_lines_are_kept_and_an_over_long_one_is_reported(finished_run, source, expected, cli, monkeypatch):
    first, second = source.read_text().splitlines()
    text = f"{first}\n\n \n{second}\r\n{f'{first} ' * 60}"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    status, output, errors = cli("translate", finished_run, split_sentences="never")
    one, two = expected.splitlines()
    assert status == 0 and output.split("\n")[:4] == [one, "", " ", two] and output.count("\n") == 5
    assert "Line 5: A sentence has" in errors


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["gz", "BZ2", "xz", "lzma", "zst", "lz4", "zip"])
def test_the_output_is_compressed_as_its_name_says(finished_run, source, expected, cli, tmp_path, suffix):
    (output := tmp_path / f"out.{suffix}").write_text("old and long " * 999)
    assert cli("translate", finished_run, source, output_file=output)[0] == 0
    assert [*read_lines(output)] == expected.splitlines()


@pytest.mark.slow
def test_the_output_is_written_in_place_through_links(finished_run, source, expected, cli, tmp_path):
    real, hard, soft = (tmp_path / name for name in ("real", "hard", "soft"))
    real.write_text("old and long " * 99)
    real.chmod(0o640)
    hard.hardlink_to(real)
    soft.symlink_to(real)
    assert cli("translate", finished_run, source, output_file=soft)[0] == 0
    assert soft.is_symlink() and hard.read_text() == expected and real.stat().st_mode & 0o777 == 0o640
    assert cli("translate", "--output_file", tmp_path / "new" / "out", finished_run, source)[0] == 0
    assert (tmp_path / "new" / "out").read_text() == expected


@pytest.mark.slow
def test_the_output_may_be_a_stream(finished_run, source, expected, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("translate", finished_run, source, output_file="-")[1] == expected and not Path("-").exists()
    assert cli("translate", finished_run, source, output_file=os.devnull)[:2] == (0, "")
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        arrived = pool.submit(Path("pipe").read_text)
        assert cli("translate", finished_run, source, output_file="pipe")[0] == 0
    assert arrived.result() == expected and Path("pipe").is_fifo() and Path(os.devnull).is_char_device()


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
def test_a_full_disk_is_named(finished_run, source, cli):
    status, _, errors = cli("translate", finished_run, source, output_file="/dev/full")
    assert status == 1 and errors.endswith("Cannot write to /dev/full: No space left on device.\n")


@pytest.mark.slow
def test_no_output_is_an_input_or_a_file_of_the_model(finished_run, source, refusal, cli, tmp_path, monkeypatch):
    run = shutil.copytree(finished_run, tmp_path / "run")
    checkpoint = next(run.glob("checkpoint-*"))
    (tmp_path / "same").hardlink_to(source)
    (tmp_path / "weights").hardlink_to(run / "model.safetensors")
    (tmp_path / "pieces").symlink_to(run / "source.spm")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "input itself" in refusal("translate", run, source, output_file=tmp_path / "same")
    with source.open() as stdin, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", stdin)
        assert "input itself" in refusal("translate", run, output_file=tmp_path / "same")
    with source.open("a") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert "input itself" in refusal("translate", run, source)
    targets = [tmp_path / "weights", tmp_path / "pieces", run / "recipe.yaml", checkpoint / "optimizer.pt"]
    for model in (run, checkpoint):
        for target in [*targets, run / "test_references.txt", run / "adapter_config.json"]:
            assert "file of the model" in refusal("translate", model, source, output_file=target)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    (run / "mine.en").write_text("an earlier translation")
    assert cli("translate", run, source, output_file=run / "mine.en")[0] == 0


@pytest.mark.slow
def test_a_command_that_cannot_start_leaves_the_output_alone(finished_run, source, refusal, tmp_path):
    out = tmp_path / "out"
    out.write_text("mine")
    (tmp_path / "latin").write_bytes("Bär\n".encode("latin-1"))
    for words, cause in [
        ([finished_run, source, source], "one input"),
        ([finished_run, source, "--input_file", source], "one input"),
        ([finished_run, "--input_file", source, "--input_file", out], "one input"),
        ([finished_run, tmp_path / "missing"], "no such file"),
        ([finished_run, tmp_path / "latin"], "line 1"),
        ([tmp_path / "nowhere", source], "no model folder"),
        ([finished_run, source, "--num_beams=100000"], "num_beams must be"),
    ]:
        assert cause in refusal("translate", *words, output_file=out)
    assert out.read_text() == "mine"
    for name in ("", tmp_path):
        assert "must name a file" in refusal("translate", finished_run, source, output_file=name)


@pytest.mark.slow
def test_a_bad_byte_loses_no_earlier_line(finished_run, source, expected, cli):
    source.write_bytes(source.read_bytes() + b"B\xe4r\nHund\n")
    status, output, errors = cli("translate", finished_run, source)
    assert status == 2 and output == expected and "line 3" in errors


@pytest.mark.slow
def test_a_file_is_batched(finished_run, corpus, cli, monkeypatch):
    sizes, generate = [], TransformersEngine.generate
    monkeypatch.setattr(TransformersEngine, "generate", lambda *args: sizes.append(len(args[1])) or generate(*args))
    assert cli("translate", finished_run, corpus / "test.de")[0] == 0 and sizes == [12]


@pytest.mark.parametrize("may_pause", [False, True])
def test_windows_keep_order_and_read_only_so_far_ahead(may_pause):
    read, seen = [], []
    for first, window in Windows((read.append(n) or n for n in range(1, 5001)), may_pause, lambda _: 1):
        seen += window
        assert window[0] == first and len(window) <= 1000 and len(read) <= len(seen) + 1001
    assert seen == read == [*range(1, 5001)]


def test_a_fast_pipe_fills_a_window_while_the_model_is_busy():
    has_arrived = Event()

    def lines():
        yield from range(1000)
        has_arrived.set()

    windows = Windows(lines(), True, lambda _: 1)
    has_arrived.wait()
    assert [len(window) for _, window in windows] == [1000]


@pytest.mark.slow
def test_an_open_pipe_gets_each_answer_and_nothing_else(finished_run, source, expected):
    """W&B's offline mode, which the tests are in, makes transformers print a notice."""
    command = [sys.executable, "-m", "hf_clr", "translate", finished_run, "--output_file", "/dev/stdout"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process, ThreadPoolExecutor() as pool:
        try:
            for line, answer in zip(source.read_text().splitlines(), expected.splitlines(), strict=True):
                print(line, file=process.stdin, flush=True)
                assert pool.submit(process.stdout.readline).result(timeout=300) == f"{answer}\n"
            process.stdout.close()  # As `| head -2` does, while the input is still open.
            print(line, file=process.stdin, flush=True)
            assert process.wait(timeout=300) == 1
            assert "error" not in process.stderr.read().lower()
        finally:
            process.kill()
