"""The small corpora on which the automatic recipe is fitted and judged, each with how its results are published."""

from benchmarks.records import WORK, corpus


def americas(language, code):
    """The shared task's `dev` is the test set here, so validation pairs are drawn from `train`."""
    folder = corpus("americas") / language
    return {
        "train_file": [folder / "train.es"],
        "test_file": [folder / "dev.es"],
        "source_lang": "es",
        "target_lang": code,
    }


def tokenised(name, source, target):
    return {"dataset_name": corpus(name), "source_lang": source, "target_lang": target, "bleu_tokenize": "none"}


def first_captions(has_monolingual):
    """The first 2,000 pairs, from German to English. The other English captions may serve as monolingual text."""
    pairs = 2000
    given = {"dataset_name": corpus("multi30k"), "source_lang": "de", "target_lang": "en", "max_train_samples": pairs}
    if not has_monolingual:
        return given
    lines = (corpus("multi30k") / "train.en").read_text(encoding="utf-8").splitlines(keepends=True)
    WORK.mkdir(parents=True, exist_ok=True)
    (WORK / "other-captions.en").write_text("".join(lines[pairs:]), encoding="utf-8")
    return given | {"monolingual_file": WORK / "other-captions.en"}


CORPORA = {
    "captions-2000": lambda: first_captions(False),
    "captions-2000-monolingual": lambda: first_captions(True),
    "en-vi": lambda: tokenised("iwslt15-en-vi", "en", "vi"),
    "chat": lambda: {"dataset_name": corpus("chat"), "source_lang": "en", "target_lang": "de"},
    "captions": lambda: {"dataset_name": corpus("multi30k"), "source_lang": "en", "target_lang": "de"},
    "multi30k": lambda: tokenised("multi30k-tokenised", "en", "de"),
    "iwslt": lambda: tokenised("iwslt14-partial", "de", "en"),
    "chr-en": lambda: {"dataset_name": corpus("chren"), "source_lang": "chr", "target_lang": "en"},
    "en-chr": lambda: {"dataset_name": corpus("chren"), "source_lang": "en", "target_lang": "chr"},
    "ashaninka": lambda: americas("ashaninka", "cni"),
    "wixarika": lambda: americas("wixarika", "hch"),
}
