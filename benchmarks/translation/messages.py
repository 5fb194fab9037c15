"""Real messages of programs, from English to German: `python -m benchmarks.translation.messages [MODEL]`.

It draws 500 messages from the German catalogues in /usr/share/locale, translates them, and asks gettext's `msgfmt -c`
whether a program could use the result. MODEL is t5-small by default. The catalogue that it writes is left for reading.
"""

import io
import random
import re
import subprocess
import sys
import time
from pathlib import Path

from babel.messages import Catalog, pofile
from sacrebleu import CHRF

import hf_clr
from benchmarks.records import WORK, Record, rounded

CATALOGUES = Path("/usr/share/locale/de/LC_MESSAGES")
MESSAGES = 500
LONGEST_MESSAGE = 400
LAYOUT = re.compile(r"[\n\t]|^ +| +$")


def real_messages() -> dict[str, str]:
    """Return a seeded draw of messages, each with the German that its own translators gave it."""
    messages = {}
    for path in sorted(CATALOGUES.glob("*.mo")):
        if not path.name.startswith("iso_"):  # Those are lists of countries and languages.
            text = subprocess.run(["msgunfmt", path], capture_output=True, check=True).stdout
            text = subprocess.run(["msgconv", "--to-code=UTF-8"], input=text, capture_output=True, check=True).stdout
            entries = pofile.read_po(io.BytesIO(text))
            messages |= {each.id: each.string for each in entries if each.id and not each.pluralizable}
    short = sorted(source for source in messages if len(source) <= LONGEST_MESSAGE)
    return {source: messages[source] for source in random.Random(0).sample(short, MESSAGES)}


def refused_by_msgfmt(sources: list[str], translations: list[str], path: Path) -> int:
    """Write a catalogue, in which every message with a per cent sign is marked as C's, and count its faulty entries."""
    catalogue = Catalog(locale="de", fuzzy=False)
    for source, translation in zip(sources, translations, strict=True):
        catalogue.add(source, translation)
        catalogue[source].flags = {"c-format"} if "%" in source else set()
    with path.open("wb") as file:
        pofile.write_po(file, catalogue, width=None)
    done = subprocess.run(["msgfmt", "-c", path, "-o", path.with_suffix(".mo")], capture_output=True, text=True)
    print(done.stderr, end="", file=sys.stderr)
    refused = {*re.findall(r"^.*\.po:(\d+): (?!warning)", done.stderr, re.MULTILINE)}
    assert bool(refused) == bool(done.returncode), done.stderr
    return len(refused)


def measure(model: str) -> dict[str, float]:
    messages = real_messages()
    sources = [*messages]
    translator = hf_clr.Translator.load(model, source_lang="en", target_lang="de")
    began = time.process_time()
    found = translator.translate_with_warnings(sources)
    seconds = time.process_time() - began
    translations = [each.text for each in found]
    WORK.mkdir(parents=True, exist_ok=True)
    pairs = zip(sources, translations, strict=True)
    return {
        "messages": len(sources),
        "with_printf": sum("%" in source for source in sources),
        "refused_by_msgfmt": refused_by_msgfmt(sources, translations, WORK / "messages.po"),
        "layout_kept": sum(LAYOUT.findall(source) == LAYOUT.findall(text) for source, text in pairs),
        "with_warnings": sum(bool(each.warnings) for each in found),
        "chrf": rounded(CHRF().corpus_score(translations, [[*messages.values()]]).score),
        "cpu_seconds": rounded(seconds),
    }


def main(model: str = "google-t5/t5-small") -> None:
    print(Record("messages").once(lambda: measure(model), model=Path(model).name))


if __name__ == "__main__":
    main(*sys.argv[1:])
