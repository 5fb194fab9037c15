"""The README's and the manual's examples run, their flags exist, and their links lead somewhere."""

import re
import sys

import pytest
import transformers
from helpers import ROOT, run, text_pairs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "benchmarks").rglob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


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
