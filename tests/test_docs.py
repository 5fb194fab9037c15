"""The README's and the manual's examples run, their flags exist, and their links lead somewhere."""

import io
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import transformers
from helpers import ROOT, SHAPE, on_two_processes, run, text_pairs

from hf_clr.cli import VERBS
from hf_clr.config.values import declarations
from tools.keywords import RUNS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted((ROOT / "benchmarks").rglob("*.md"))]
README, TUTORIAL, GUIDES = ROOT / "README.md", ROOT / "docs/guides/script.md", ROOT / "docs/guides"


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


# The other pages' examples take a model and its data as given.
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    if page != TUTORIAL and page.name != "api.md"
    for number, code in enumerate(python_blocks(page))
}


def paste(page, folder):
    """What a page's blocks print, as one script in an empty folder, offline."""
    (folder / "script.py").write_text("\n".join(python_blocks(page)))
    return run([sys.executable, "script.py"], cwd=folder, env={"HF_HUB_OFFLINE": "1"}).stdout


@pytest.mark.slow
def test_the_tutorial_runs_as_it_is_pasted_and_gives_what_it_says(tmp_path):
    output = paste(TUTORIAL, tmp_path)
    stock, found = map(float, re.findall(r"^[\d.e-]+$", output, re.MULTILINE))
    assert stock > 2 and found < 0.2 and output.endswith(" True\n")
    assert re.search(r"# (.* -> .*)", TUTORIAL.read_text())[1] in output.splitlines()
    assert (tmp_path / "range_test.png").read_bytes()[:4] == b"\x89PNG"


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_python_examples_run(name, finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "demo").symlink_to(finished_run)
    tokenizer = transformers.AutoTokenizer.from_pretrained(finished_run)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(finished_run)
    rows = [dict(tokenizer(source, text_target=target)) for source, target in text_pairs(6)]
    before = model.lm_head.weight.clone()
    exec(EXAMPLES[name], {"model": model, "tokenizer": tokenizer, "train": rows[:4], "valid": rows[4:]})
    assert model.lm_head.weight.equal(before) != (".train()" in EXAMPLES[name])


def commands(page):
    return re.findall(r'^(?:echo "(.*)" \| )?hf-clr ([a-z-]+ .*--.*|translate .*)', page.read_text(), re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README", "corpus", "fine-tuning", "translating"])
def test_a_pages_commands_run(page, corpus, finished_run, tmp_path, monkeypatch, cli):
    """Each run is cut short, and a run of ours stands in for the public model."""
    monkeypatch.chdir(tmp_path)
    Path("my-corpus").symlink_to(corpus)
    Path("input.de").write_text("Der Hund sieht die Katze.\n")
    Path("terms.csv").write_text("Hund,hound\n")
    unit = '<tu><tuv xml:lang="de"><seg>{}</seg></tuv><tuv xml:lang="en"><seg>{}</seg></tuv></tu>'
    Path("memory.tmx").write_text(f"<tmx>{''.join(unit.format(*pair) for pair in text_pairs(60, seed=9))}</tmx>")
    if page == "translating":
        shutil.copytree(finished_run, "out/mine")
    listed = commands(README if page == "README" else GUIDES / f"{page}.md")
    for piped, command in listed:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
        command = re.sub(r"--(max_minutes|num_train_epochs) \S+", "", command)
        words = command.replace("google-t5/t5-small", str(finished_run)).split()
        short = ["--max_steps=3", "--generation_max_length=5", "--learning_rate=1e-3", "--max_tokens=64"]
        status, output, errors = cli(*words, *short * (words[0] == "train"))
        assert status == 0 and (output or {"--dry_run", "--output_file"} & {*words}), errors
    assert len(listed) >= 2


@pytest.mark.slow
def test_the_studys_commands_run(corpus, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("CORPUS").symlink_to(corpus)
    Path("recipes").symlink_to(ROOT / "recipes")
    small = [f"--config_overrides={SHAPE}", "--vocab_size=120", "--generation_max_length=5"]
    shorter = {"sweep": small, "report": [], "landscape": ["--grid_size=3"]}
    for verb, *words in (command.split() for _, command in commands(GUIDES / "study.md")):
        status, _, errors = cli(verb, *words, *shorter[verb])
        assert status == 0, errors
    assert len(Path("report/runs.csv").read_text().splitlines()) == 5 and Path("landscape/contours.png").is_file()


@pytest.mark.slow
def test_the_language_models_commands_run(corpus, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("recipes").symlink_to(ROOT / "recipes")
    Path("path/to/ptb").mkdir(parents=True)
    for split in ("train", "valid", "test"):
        shutil.copy(corpus / f"{split}.en", f"path/to/ptb/ptb.{split}.txt")
    shutil.copy(corpus / "valid.en", "my-text.txt")
    listed = [command.split() for _, command in commands(GUIDES / "language-model.md")]
    for verb, *words in listed:
        status, output, errors = cli(verb, *words, *["--max_steps=3"] * (verb == "train-lm"))
        assert status == 0 and "perplexity" in output.lower(), errors
    assert len(listed) == 3


@pytest.mark.slow
def test_the_command_for_several_gpus_runs_on_two_processes(corpus, tmp_path):
    (tmp_path / "my-corpus").symlink_to(corpus)
    command = re.search(r"accelerate launch \S+ \S+ (.*?)```", (GUIDES / "several-gpus.md").read_text(), re.DOTALL)[1]
    short = ["--max_steps=3", "--generation_max_length=5", "--learning_rate=1e-3", "--max_tokens=64", "--use_cpu"]
    run(on_two_processes(*command.replace("\\", "").split(), *short, f"--config_overrides={SHAPE}"), cwd=tmp_path)
    assert json.loads((tmp_path / "out/mine/all_results.json").read_text())["updates"] == 3


def test_every_flag_that_a_page_names_exists(cli):
    known = {*declarations(*RUNS), "help", "quiet", "config_file", "main_process_port", "num_processes", "index"}
    for verb in VERBS:
        known |= {*re.findall(r"--(\w+)", cli(verb, "--help")[1])}
    texts = (re.sub(r"(?m)^#SBATCH.*", "", page.read_text()) for page in PAGES)
    assert {
        flag for text in texts for flag in re.findall(r"(?<![\w-])--([a-z][a-z_0-9]+)(?![\w-])", text)
    } - known == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
