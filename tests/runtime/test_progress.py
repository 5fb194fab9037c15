"""Progress in a log is a few whole lines."""

import re

from hf_clr.runtime import progress


def test_short_work_only_says_that_it_has_begun(capsys):
    assert list(progress.progress_bar(range(1000), "Counting", unit=" rows", mininterval=0)) == list(range(1000))
    assert capsys.readouterr().err == "Counting: 0 of 1000 rows\n"


def test_long_work_writes_whole_lines_and_redraws_nothing(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with progress.progress_bar(desc="Training", total=3, unit=" updates", mininterval=0) as bar:
        bar.set_postfix_str("loss 2.5", refresh=False)
        bar.update(2)
    log = capsys.readouterr().err
    assert re.fullmatch(r"Training: 2 of 3 updates in \S+, with about \S+ left, loss 2.5", log.splitlines()[-1])
    assert "\r" not in log


def test_a_pause_counts_once_in_the_time_that_is_left(capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with progress.progress_bar(desc="Training", total=200, unit=" updates") as bar:
        for seconds in [1] * 99 + [21]:
            clock[0] += seconds
            bar.update()
    assert capsys.readouterr().err.splitlines()[-1] == "Training: 100 of 200 updates in 02:00, with about 02:00 left"


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    list(progress.progress_bar(range(3), "Counting"))
    assert "100%|" in capsys.readouterr().err
