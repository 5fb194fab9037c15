"""Compare runs, or files of translations, on one test set."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..scoring.metrics import Scorer
from ..storage.ownership import OwnedFiles, output_folder
from .compare_page import render
from .compare_scores import analyse, gather

PAGE_FILE = "index.html"


def compare(
    *systems: str | Path | Sequence[str | Path],
    output_dir: str | Path,
    references: str | Path | Sequence[str | Path] | None = None,
    sources: str | Path | None = None,
    target_lang: str | None = None,
    bleu_tokenize: str | None = None,
    bleu_lowercase: bool | None = None,
) -> dict[str, Any]:
    """Score several systems on one test set and test whether they differ, as `hf-clr compare` does.

    Args:
        *systems: Runs' folders or files of translations, one by one or as a list. The first is the baseline.
        output_dir: Where to write `index.html`, which needs no other file.
        references: One or more files, line for line. By default, the runs' own.
        sources: The file that was translated. By default, the runs' own. Without the sources, translations that merely
            copy their source cannot be counted.
        target_lang: It chooses BLEU's tokenizer. By default, the first run's.
        bleu_tokenize: A sacreBLEU tokenizer, or "moses". By default, the first run's or the language's.
        bleu_lowercase: Whether to score without case. By default, it is the first run's setting. But if some runs were
            trained on lower-cased text and others were not, the default is to ignore case.

    Returns:
        A dict with `page` (the path of `index.html`), `bleu_kind`, `bleu_signature`, `chrf_signature` and `systems`.
        `systems` maps each system's name to its results. These are `bleu`, `bleu_interval` (half the width of the 95%
        interval), `bleu_p_value` (against the baseline), the same three for `chrf`, and the counts of `loops`,
        `omissions`, `copied_sources` and `changed_numbers`.

    Example:
        ```python
        hf_clr.compare("out/baseline", "out/cyclical", output_dir="out/compared")["systems"]["cyclical"]["bleu_p_value"]
        ```
    """
    files = OwnedFiles(output_folder(output_dir), "compare")
    paths = [path for one in systems for path in _paths(one)]
    if not paths:
        raise UsageError("Name the runs, or the files of translations, to compare.")
    texts = gather(paths, _paths(references), next(iter(_paths(sources)), None))
    files.check([PAGE_FILE], texts.files)
    asked = {"target_lang": target_lang, "bleu_tokenize": bleu_tokenize, "bleu_lowercase": bleu_lowercase}
    texts = replace(texts, profile=texts.profile.updated(asked))
    analysis = analyse(texts, Scorer(texts.profile).fitted(texts.references[0]))
    with files.writing() as draft:
        (draft / PAGE_FILE).write_text(render(texts, analysis), encoding="utf-8")
    counts = {
        name: {fault: None if rows is None else len(rows) for fault, rows in own.items()}
        for name, own in analysis.faulty_rows.items()
    }
    results = {name: analysis.scores[name] | counts[name] for name in counts}
    return {"page": str(files.folder / PAGE_FILE), **analysis.signatures, "systems": results}


def _paths(given: str | Path | Sequence[str | Path] | None) -> list[Path]:
    names = [given] if isinstance(given, str | os.PathLike) else [*(given or ())]
    if "" in names:
        raise UsageError("A run or a file has an empty name.")
    return [*map(Path, names)]
