"""One real `hf-clr serve`, called with libretranslatepy, plain HTTP and a browser."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import pytest
from browser import CHROMIUM, open_tab
from helpers import text_pairs
from libretranslatepy import LibreTranslateAPI

import hf_clr
from hf_clr.cli.server import limits
from hf_clr.cli.server.access import KEY_VARIABLE
from hf_clr.models.profile import TextProfile

pytestmark = pytest.mark.slow

SENTENCE = "Der Hund sieht die Katze."
UNREADABLE = "ᎣᏏᏲ"  # The model's vocabulary lacks these letters, and a warning quotes them.
DECODING = {"num_beams": 2, "generation_max_length": 12}
GOOD = {"q": SENTENCE, "source": "de", "target": "en"}
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def relabelled(run, folder, **profile):
    shutil.copytree(run, folder, ignore=shutil.ignore_patterns("checkpoint-*"))
    replace(TextProfile.load(run), **profile).save(folder)
    return folder


@pytest.fixture(scope="module")
def server(finished_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    other = relabelled(finished_run, folder / "other", source_lang=None, target_lang="it", directions="fr:it es:it")
    terms = folder / "terms.csv"
    terms.write_text("Acme,Zenith\n")
    flags = [f"--{name}={value}" for name, value in {**DECODING, "glossary": terms, "port": 0}.items()]
    command = [sys.executable, "-m", "hf_clr", "serve", finished_run, other, *flags]
    log = folder / "log"
    options = {"env": os.environ | {KEY_VARIABLE: ""}, "stdout": subprocess.PIPE, "text": True}
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **options) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Serving at http://127.0.0.1:"), log.read_text()
            url = line.split()[-1]
            yield SimpleNamespace(url=url, port=urlsplit(url).port, log=log)
            process.send_signal(signal.SIGINT)
            assert not process.communicate(timeout=120)[0]
            assert "Traceback" not in log.read_text()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def translator(finished_run):
    return hf_clr.Translator.load(finished_run, **DECODING)


def send(server, body=None, headers=JSON, path="/translate", method="POST"):
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def ask(server, **changes):
    return send(server, json.dumps(GOOD | changes))


def test_libretranslatepy_gets_the_languages_and_the_translators_own_translation(server, translator):
    client = LibreTranslateAPI(server.url)
    assert client.translate(SENTENCE, "de", "en") == translator([SENTENCE])[0]
    languages = client.languages()
    assert languages[0] == {"code": "de", "name": "German", "targets": ["en"]}
    assert {each["code"]: each["targets"] for each in languages[1:]} == {"en": [], "es": ["it"], "fr": ["it"], "it": []}
    assert client.translate(SENTENCE, "fr", "it") == client.translate(SENTENCE, "es-MX", "it")


def test_a_list_gives_lists_in_json_and_in_both_kinds_of_form(server, translator):
    texts = [SENTENCE, "", f"{SENTENCE}\n\n{UNREADABLE}"]
    found = translator.translate_with_warnings(texts)
    expected = 200, {"translatedText": [each.text for each in found], "warnings": [each.warnings for each in found]}
    assert found[2].warnings
    assert ask(server, q=texts) == expected
    fields = [*(("q", text) for text in texts), ("source", "de"), ("target", "en")]
    assert send(server, urlencode(fields), FORM) == expected
    parts = "".join(f'--B\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{text}\r\n' for name, text in fields)
    assert send(server, f"{parts}--B--\r\n".encode(), {"Content-Type": "multipart/form-data; boundary=B"}) == expected
    assert ask(server, q=[]) == (200, {"translatedText": [], "warnings": []})


def test_auto_is_taken_where_only_one_source_is_possible(server):
    assert ask(server, source="auto")[1]["detectedLanguage"] == {"confidence": 100, "language": "de"}
    status, answer = ask(server, source="auto", target="it")
    assert status == 400 and "fr to it, es to it" in answer["error"]


def test_alternatives_may_outnumber_the_beams(server):
    answer = ask(server, alternatives=3)[1]
    assert 1 <= len(answer["alternatives"]) <= 3 and answer["translatedText"] not in answer["alternatives"]


def test_html_keeps_its_tags_and_its_escapes_and_the_glossary_applies(server):
    texts = [f'<p class="a">{SENTENCE}</p>', "&lt;b&gt;Acme&lt;/b&gt;"]
    tagged, escaped = ask(server, q=texts, format="html")[1]["translatedText"]
    assert tagged.startswith('<p class="a">') and tagged.endswith("</p>") and SENTENCE not in tagged
    assert escaped == "&lt;b&gt;Zenith&lt;/b&gt;"


def test_weblates_check_of_its_settings_passes_with_no_model_for_it(server):
    status, answer = ask(server, q=["test"], source="en", target="de")
    assert status == 200 and answer["translatedText"] == ["test"] and answer["warnings"][0]
    assert ask(server, q=["a test"], source="en", target="de")[0] == 400


def test_clients_at_once_each_get_their_own_answer(server, translator):
    texts = [f"<i{number}/>{source}" for number, (source, _) in enumerate(text_pairs(24))]
    with ThreadPoolExecutor(len(texts)) as pool:
        answers = [*pool.map(lambda text: ask(server, q=text)[1]["translatedText"], texts)]
    assert answers == translator(texts)


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"q": None}, 400, "missing q"),
        ({"q": ["a", 1]}, 400, "q must be"),
        ({"q": "\ud800"}, 400, "q must be"),
        ({"source": ""}, 400, "missing source"),
        ({"target": ["en"]}, 400, "target must be"),
        ({"target": "ja"}, 400, "de to ja is not supported"),
        ({"format": {}}, 400, "format must be"),
        ({"alternatives": True}, 400, "alternatives must be"),
        ({"alternatives": limits.MOST_ALTERNATIVES + 1}, 400, "alternatives must be"),
        ({"q": "a" * (limits.MOST_TEXT_CHARACTERS + 1)}, 413, "characters"),
        ({"q": ["a"] * (limits.MOST_TEXTS + 1)}, 413, "texts"),
    ],
)
def test_a_bad_field_is_named(server, changes, status, words):
    found, answer = ask(server, **changes)
    assert found == status and [*answer] == ["error"] and words in answer["error"]


def test_every_other_error_has_the_same_shape(server):
    answers = [
        *(send(server, body) for body in (b"{", b"[]", b"\xff", b"[" * 100_000)),
        send(server, "q=%ff&source=de&target=en", FORM),
        send(server, "nonsense", {"Content-Type": "multipart/form-data; boundary=B"}),
        send(server, json.dumps(GOOD), {"Content-Type": "text/plain"}),
        send(server, method="GET"),
        send(server, path="/docs", method="GET"),
    ]
    assert [status for status, _ in answers] == [400] * 6 + [415, 405, 404]
    assert all([*answer] == ["error"] for _, answer in answers)


def test_a_large_body_is_refused_before_it_ends(server):
    size = limits.MOST_BODY_BYTES + 1
    assert send(server, None, JSON | {"Content-Length": str(size)})[0] == 413
    unfinished = f"{size:x}\r\n{' ' * size}\r\n"
    assert send(server, unfinished, JSON | {"Transfer-Encoding": "chunked"})[0] == 413


def test_a_client_that_stalls_and_leaves_disturbs_no_other(server):
    with socket.create_connection(("127.0.0.1", server.port)) as stalled:
        stalled.sendall(b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nq=")
        assert ask(server)[0] == 200
    assert ask(server)[0] == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.example"},
        {"Host": "["},
    ],
)
def test_another_sites_page_is_refused(server, headers):
    assert send(server, urlencode(GOOD), FORM | headers)[0] == 403
    assert send(server, None, headers, "/languages", "GET")[0] == 403


def test_no_text_is_logged(server):
    before = server.log.read_text()
    assert ask(server, q=UNREADABLE)[1]["warnings"]
    assert ask(server, q=UNREADABLE, alternatives=3)[1]["warnings"]
    assert send(server, path=f"/translate?{urlencode(GOOD)}", headers={})[0] == 200
    assert server.log.read_text() == before


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_translates_keeps_text_as_text_and_loads_nothing_from_elsewhere(server, tmp_path):
    text = f'<img src="x"><b>{SENTENCE}</b>\n{UNREADABLE}'
    expected = ask(server, q=text)[1]
    with open_tab(tmp_path) as tab:
        tab.open(server.url)
        tab.wait_for("!element('send').disabled")
        assert tab.evaluate("element('direction').selectedOptions[0].text") == "German to English"
        tab.evaluate(f"element('text').value = {json.dumps(text)}; element('send').click()")
        shown = tab.wait_for("element('translation').textContent || element('error').textContent")
        assert shown == expected["translatedText"] and '<img src="x">' in shown
        assert tab.evaluate("[...element('warnings').children].map(item => item.textContent)") == expected["warnings"]
        assert tab.evaluate("document.querySelectorAll('img, b').length") == 0
        assert all(each["request"]["url"].startswith(server.url) for each in tab.seen("Network.requestWillBeSent"))


def test_a_server_that_cannot_start_says_why(server, finished_run, tmp_path, refusal, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    assert "at least one model" in refusal("serve")
    assert KEY_VARIABLE in refusal("serve", finished_run, host="0.0.0.0")
    assert "port must be" in refusal("serve", finished_run, port=70000)
    assert "in use" in refusal("serve", finished_run, port=server.port)
    assert "alternatives" in refusal("serve", finished_run, n_best=2)
    assert "both translate de to en" in refusal("serve", finished_run, finished_run, port=0)
    assert "describes one model" in refusal("serve", finished_run, finished_run, port=0, source_lang="de")
    for code in (None, "src"):
        unnamed = relabelled(finished_run, tmp_path / str(code), source_lang=code)
        assert "are unknown" in refusal("serve", unnamed, port=0)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "'serve' extra" in refusal("serve", finished_run)
