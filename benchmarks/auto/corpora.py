"""The small corpora on which the automatic recipe is fitted and judged, each with how its results are published."""

from benchmarks.records import corpus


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


CORPORA = {
    "chat": lambda: {"dataset_name": corpus("chat"), "source_lang": "en", "target_lang": "de"},
    "captions": lambda: {"dataset_name": corpus("multi30k"), "source_lang": "en", "target_lang": "de"},
    "multi30k": lambda: tokenised("multi30k-tokenised", "en", "de"),
    "iwslt": lambda: tokenised("iwslt14-partial", "de", "en"),
    "chr-en": lambda: {"dataset_name": corpus("chren"), "source_lang": "chr", "target_lang": "en"},
    "en-chr": lambda: {"dataset_name": corpus("chren"), "source_lang": "en", "target_lang": "chr"},
    "ashaninka": lambda: americas("ashaninka", "cni"),
    "wixarika": lambda: americas("wixarika", "hch"),
}
