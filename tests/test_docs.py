"""The README's and the manual's examples run, their flags exist, and their links lead somewhere."""

import re
import sys

import pytest
import transformers
from helpers import ROOT, run, text_pairs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "benchmarks").rglob("*.md"))]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs" / "tutorial.md"


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


# The other pages' examples take a model and its data as given.
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    if page not in (README, TUTORIAL)
    for number, code in enumerate(python_blocks(page))
}


def paste(page, folder):
    """What a page's blocks print, as one script in an empty folder, offline."""
    (folder / "script.py").write_text("\n".join(python_blocks(page)))
    return run([sys.executable, "script.py"], cwd=folder, env={"HF_HUB_OFFLINE": "1"}).stdout


@pytest.mark.slow
def test_the_readmes_example_runs_as_it_is_pasted(tmp_path):
    verdict = paste(README, tmp_path).splitlines()[-1]
    assert verdict.startswith("Range test: ") and float(re.search(r"'eval_loss': (.*?),", verdict)[1]) < 0.5


@pytest.mark.slow
def test_the_tutorial_runs_as_it_is_pasted_and_gives_what_it_says(tmp_path):
    output = paste(TUTORIAL, tmp_path)
    stock, found = map(float, re.findall(r"^[\d.e-]+$", output, re.MULTILINE))
    assert stock > 2 and found < 0.01 and output.endswith(" True\n")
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


@pytest.mark.slow
def test_the_readmes_commands_run(corpus, tmp_path):
    commands = re.findall(r"^(?:hf-clr|echo) .*", (ROOT / "README.md").read_text().replace("\\\n", ""), re.MULTILINE)
    short = "--architecture tiny --vocab_size 200 --max_tokens 64 --max_steps 3 --generation_max_length 5"
    script = [f"{command} {short}" if command.startswith("hf-clr train") else command for command in commands]
    (tmp_path / "my-corpus").symlink_to(corpus)
    prelude = f'hf-clr() {{ "{sys.executable}" -m hf_clr "$@"; }}'
    output = run(["bash", "-ec", "\n".join([prelude, *script])], cwd=tmp_path).stdout
    assert len(commands) >= 3 and "Test BLEU" in output and "CTranslate2 model is in" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
