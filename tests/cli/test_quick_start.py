"""A verb imports only the slow libraries that it needs."""

import sys

import pytest
from helpers import run
from model_families import write_family

import hf_clr
from hf_clr.cli import HELP_FOLDER, VERBS
from tools.help import built_help

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
from hf_clr.cli import main
main(sys.argv[1:])
print(*{"torch", "transformers"} & {*sys.modules}, file=sys.stderr)
"""


def output_and_imports(*words):
    done = run([sys.executable, "-c", SCRIPT, *words])
    return done.stdout, done.stderr.splitlines()[-1].split()


@pytest.mark.parametrize("verb", VERBS)
def test_the_stored_help_is_up_to_date(verb):
    def words(text):
        """Releases of Python differ in where they wrap, and in how often they show that a flag takes a value."""
        return [word for word in text.replace(",", " ").split() if word.strip("[.]") not in ("X", "BOOL", "")]

    assert words((HELP_FOLDER / f"{verb}.txt").read_text()) == words(built_help(verb)), "Run `make generated`."


def test_help_needs_neither():
    assert output_and_imports("train", "--help") == ((HELP_FOLDER / "train.txt").read_text(), [])


def test_our_export_needs_neither(finished_run, corpus, tmp_path):
    served = hf_clr.export(finished_run, tmp_path)
    output, imports = output_and_imports("translate", served, corpus / "test.de")
    assert output.splitlines() == hf_clr.translate(finished_run, (corpus / "test.de").read_text().splitlines())
    assert imports == []
    output, imports = output_and_imports("evaluate", served, f"--dataset_name={corpus}")
    assert "BLEU" in output and imports == []


def test_another_familys_export_needs_no_torch(tmp_path):
    served = hf_clr.export(
        write_family("T5", tmp_path / "base"), tmp_path / "served", source_lang="de", target_lang="en"
    )
    (tmp_path / "input").write_text("Der Hund\n")
    output, imports = output_and_imports("translate", served, tmp_path / "input")
    assert output.splitlines() == hf_clr.translate(served, ["Der Hund"]) and imports == ["transformers"]
