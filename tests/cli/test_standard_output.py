"""Standard output holds a verb's results, and nothing that a library prints."""

import io
import json
import re
import sys

import pytest
from helpers import ROOT

from hf_clr.cli import VERBS, main
from hf_clr.config.flags import Parser


@pytest.mark.parametrize("verb", VERBS)
def test_what_a_library_prints_during_any_verb_goes_to_standard_error(verb, cli, monkeypatch):
    def noisy_parse(*args, parse=Parser.parse_known_args):
        print("A library's notice.")
        return parse(args[0], ["--help"])  # Given to the command, it would be answered before any verb runs.

    monkeypatch.setattr(Parser, "parse_known_args", noisy_parse)
    monkeypatch.setattr(Parser, "parse_intermixed_args", noisy_parse)
    status, output, errors = cli(verb)
    assert status == 0
    assert output.startswith("usage: hf-clr ")
    assert "A library's notice." in errors


def test_no_verb_prints_its_results_to_standard_error_by_mistake():
    for path in (ROOT / "hf_clr/cli").glob("*.py"):
        assert not re.search(r"(?<![\w.])print\((?!.*file=)", path.read_text()), f"{path.name} must use print_result"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_results_reach_a_terminal_that_lacks_their_letters(tmp_path, monkeypatch, flags):
    (tmp_path / "text").write_text("ᎣᏏᏲ\n", encoding="utf-8")
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", terminal)
    main(["evaluate", f"--translations={tmp_path / 'text'}", f"--references={tmp_path / 'text'}", *flags])
    printed = terminal.buffer.getvalue().decode()
    assert r"\u13a3\u13cf\u13f2" in printed
    assert not flags or json.loads(printed)["chrf"] == 100
