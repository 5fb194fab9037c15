"""The reference pages are current and whole, and `make docs` builds with no warning."""

import re
import sys

import pytest
from helpers import ROOT, run

import hf_clr
from hf_clr.config.values import declarations
from tools import reference
from tools.keywords import RUNS


@pytest.mark.parametrize("page", reference.PAGES)
def test_a_reference_page_is_current(page):
    assert (reference.FOLDER / page).read_text() == reference.PAGES[page](), "Run `make generated`."


def test_every_public_name_and_every_setting_is_in_the_reference():
    assert {*re.findall(r"^### `(\w+)`", reference.api_page(), re.MULTILINE)} == {*hf_clr.__all__}
    listed = {*re.findall(r"^\| `(\w+)`", reference.settings_page(), re.MULTILINE)}
    assert {name for name, setting in declarations(*RUNS).items() if setting.is_ours} <= listed


@pytest.mark.slow
def test_the_site_builds_and_loads_nothing_from_another_host(tmp_path):
    run([sys.executable, "-m", "sphinx", "--fail-on-warning", "--conf-dir", ROOT / "docs" / "site", ROOT, tmp_path])
    assert "Train on your corpus" in (tmp_path / "index.html").read_text()
    for page in tmp_path.rglob("*.html"):
        assert not re.search(r'<(script|link|img) [^>]*="(https?:)?//', page.read_text()), page
