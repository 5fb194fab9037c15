"""`make docs` builds with no warning, and its references are whole."""

import re
import sys
from dataclasses import fields
from html import unescape

import pytest
from helpers import ROOT, run

import hf_clr
from hf_clr.config.declaring import rules_of
from hf_clr.tasks.language_model.task import SETTINGS as LANGUAGE_MODEL
from hf_clr.tasks.translation.task import SETTINGS as TRANSLATION

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    run([sys.executable, "-m", "sphinx", "--fail-on-warning", "--conf-dir", ROOT / "docs" / "site", ROOT, folder])
    return folder


def text_of(page):
    return " ".join(unescape(re.sub(r"<.*?>", "", page.read_text())).replace("`", "").split())


def test_every_public_name_is_in_the_reference(site):
    assert {*re.findall(r'<dt [^>]*id="hf_clr\.(\w+)"', (site / "docs/api.html").read_text())} == {*hf_clr.__all__}


@pytest.mark.parametrize(
    ("page", "kinds"), [("api", [hf_clr.CLRArgumentsMixin]), ("settings", [*TRANSLATION, *LANGUAGE_MODEL])]
)
def test_every_setting_shows_with_its_default_and_its_help(site, page, kinds):
    text = text_of(site / "docs" / f"{page}.html")
    ours = [field for kind in kinds for field in fields(kind) if rules_of(field)]
    rows = [
        f"{field.name} {getattr(field.default, 'value', field.default)!r} {field.metadata['help']}" for field in ours
    ]
    assert rows and [row for row in rows if row.replace("`", "") not in text] == []


def test_no_page_loads_anything_from_another_host(site):
    assert "Tutorial" in text_of(site / "index.html")
    for page in site.rglob("*.html"):
        assert not re.search(r'<(script|link|img) [^>]*="(https?:)?//', page.read_text()), page
