"""Turn a folder of runs into a spreadsheet, figures and one page."""

import csv
import logging
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ..scoring.metrics import RESAMPLES
from ..storage.ownership import OwnedFiles, output_folder
from .page import Section, Table, render_page
from .report_figures import draw_batch_sizes, draw_curves_against
from .report_runs import (
    Group,
    RunRecord,
    comparable_sets,
    find_baseline,
    group_seeds,
    p_values,
    read_runs,
    scored_text,
    swept_settings,
)

logger = logging.getLogger(__name__)

TABLE_FILE = "runs.csv"
PAGE_FILE = "report.html"

_SCORES = {"eval_nll": 3, "best_eval_nll": 3, "test_bleu": 2, "test_chrf": 2}
_SCORES |= {"test_perplexity": 1, "test_cache_perplexity": 1, "train_runtime": 0, "rewinds": 0}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SAMPLE_SENTENCES = 3
_SAMPLE_RUNS = 3
_LEVEL = 0.05


def report(runs: str | Path, output_dir: str | Path, *, baseline: str | Path | None = None) -> Path:
    """Compare the runs in a folder, as `hf-clr report` does.

    It writes the comparison as a table (`runs.csv`), as figures, and as one HTML page.

    Args:
        runs: A folder with runs anywhere under it, ours or a stock Trainer's.
        output_dir: The folder for the report. An earlier report in it is replaced.
        baseline: The run with which every other run's test BLEU is compared, in a significance test. Give its name, its
            path, or settings that no other run has, such as `max_tokens=512,seed=1`.

    Returns:
        The path of `report.html`, which is self-contained.

    Example:
        ```python
        page = hf_clr.report("out/runs", "out/report", baseline="seed=1")
        ```
    """
    files = OwnedFiles(output_folder(output_dir), "report")
    files.check([TABLE_FILE, PAGE_FILE])
    with tempfile.TemporaryDirectory() as scratch:  # So that a refusal leaves no folder behind.
        _write_report(Path(runs).expanduser(), Path(scratch), baseline)
        files.check(names := [path.name for path in Path(scratch).iterdir()])
        files.delete({*files.recorded()} - {*names})
        with files.writing() as draft:
            shutil.copytree(scratch, draft, dirs_exist_ok=True)
    return files.folder / PAGE_FILE


def _write_report(root: Path, folder: Path, baseline: str | Path | None) -> None:
    # Ranked on validation data, so that the order chooses nothing by the test set.
    records = sorted(read_runs(root), key=lambda run: run.score("eval_nll") or math.inf)
    chosen = None if baseline is None else find_baseline(records, str(baseline))
    significance = p_values(records, chosen) if chosen else {}
    sets = comparable_sets(records)
    sections = list[Section | None]()
    if len(sets) > 1:
        logger.warning("The runs differ in their data or vocabulary, so they are ranked in %d sets.", len(sets))
    for number, each in enumerate(sets, 1):
        if len(sets) > 1:
            note = f"Not comparable with the other sets, whose data or vocabulary is different. Here: {each.basis}."
            sections.append(Section(f"Set {number} of {len(sets)}", note))
        groups = group_seeds(each.runs)
        sections += [
            _runs_section(each.runs, swept_settings(each.runs)),
            _seeds_section(groups),
            *_figure_sections(groups, folder, "" if number == 1 else f"_{number}"),
            _samples_section(each.runs),
        ]
    records = [run for each in sets for run in each.runs]
    if "test_bleu" in _scores_of(records):  # BLEU on the same references compares across vocabularies.
        sections.append(_significance_section(records, chosen, significance))
    _write_table(folder / TABLE_FILE, [each.runs for each in sets], significance)
    (folder / PAGE_FILE).write_text(
        render_page(f"Runs in {root.resolve().name}", filter(None, sections), "report"), encoding="utf-8"
    )


def _write_table(path: Path, sets: list[list[RunRecord]], significance: dict[str, float]) -> None:
    def as_text(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value

    swept = swept_settings([run for runs in sets for run in runs])
    rows = [
        {"run": run.name, "status": run.status}
        | ({"comparable_set": number} if len(sets) > 1 else {})
        | {name: run.settings.get(name) for name in swept}
        | run.results
        | ({"p_value": significance.get(run.name)} if significance else {})
        for number, runs in enumerate(sets, 1)
        for run in runs
    ]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with path.open("w", encoding="utf-8", newline="") as file:
        lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
        csv.writer(file).writerows(map(as_text, line) for line in lines)


def _scores_of(runs: list[RunRecord]) -> list[str]:
    return [name for name in _SCORES if any(name in run.results for run in runs)]


def _runs_section(runs: list[RunRecord], swept: list[str]) -> Section:
    names = _scores_of(runs)

    def cells(run: RunRecord) -> list[Any]:
        scores = [None if (score := run.score(name)) is None else f"{score:.{_SCORES[name]}f}" for name in names]
        return [run.name, run.status, *scores, *((run.settings | run.results).get(name) for name in swept)]

    signatures = sorted({run.results["test_bleu_signature"] for run in runs if "test_bleu_signature" in run.results})
    note = "From the lowest validation NLL up. Times are in seconds." + "".join(f" BLEU: {each}" for each in signatures)
    if any(run.status == "useless" for run in runs):
        note = f"A useless run has not learnt its task, so its rank and its p-value mean little. {note}"
    return Section("Runs", note, [Table(["run", "status", *names, *swept], map(cells, runs))])


def _seeds_section(groups: list[Group]) -> Section:
    def cell(group: Group, name: str) -> str | None:
        if (summary := group.summary(name)) is None:
            return None
        return " ± ".join(f"{figure:.{_SCORES[name]}f}" for figure in summary if figure is not None)

    if all(len(group.runs) == 1 for group in groups):
        return Section("Over seeds", "Each setting has one run, so the seed noise is unknown.")
    names = _scores_of([run for group in groups for run in group.runs])
    rows = [
        [
            group.label,
            f"{sum(bool(run.results) for run in group.runs)} of {len(group.runs)}",
            *(cell(group, name) for name in names),
        ]
        for group in groups
    ]
    note = "The mean and the standard deviation of the finished runs that differ only in their seed."
    return Section("Over seeds", note, [Table(["settings", "finished", *names], rows)])


def _significance_section(runs: list[RunRecord], baseline: RunRecord | None, significance: dict[str, float]) -> Section:
    if baseline is None:
        return Section("Significance", "To test the runs' BLEU against one of them, name it with --baseline.")

    def cells(run: RunRecord) -> list[Any]:
        if run.name not in significance:
            return [run.name, None, None, "not scored as the baseline was"]
        gap = run.results["test_bleu"] - baseline.results["test_bleu"]
        p_value = significance[run.name]
        verdict = "tie" if p_value >= _LEVEL else "better" if gap > 0 else "worse"
        return [run.name, f"{gap:+.2f}", f"{p_value:.3f}", verdict]

    note = (
        f"sacreBLEU's paired bootstrap, with {RESAMPLES:,} resamples, against {baseline.name}. It covers the choice of "
        "test sentences, and not the seed."
    )
    rows = [cells(run) for run in runs if run is not baseline]
    return Section("Significance", note, [Table(["run", "BLEU gap", "p", f"at {_LEVEL}"], rows)])


def _figure_sections(groups: list[Group], folder: Path, suffix: str) -> list[Section]:
    figures = {
        "by_epoch": ("By epoch", "The rate and the validation loss.", draw_curves_against(groups, "epoch", "Epoch")),
        "by_time": (
            "By time",
            "The same curves against time, which includes any range test.",
            draw_curves_against(groups, "seconds", "Seconds"),
        ),
        "batch_size": ("Batch size", "Each schedule's best setting, as a mean over seeds.", draw_batch_sizes(groups)),
    }
    sections = []
    for name, (heading, note, figure) in figures.items():
        if figure is not None:
            figure.savefig(path := folder / f"{name}{suffix}.png", dpi=110)
            sections.append(Section(heading, note, picture=path))
    return sections


def _samples_section(runs: list[RunRecord]) -> Section | None:
    texts = {run.name: text for run in runs[:_SAMPLE_RUNS] if (text := scored_text(run))}
    if not texts:
        return None
    references = next(iter(texts.values()))[1]
    tables = [
        Table(
            ["reference", reference], [[name, text[0][line]] for name, text in texts.items() if text[1] == references]
        )
        for line, reference in enumerate(references[:_SAMPLE_SENTENCES])
    ]
    return Section("Translations", "The first test sentences, from the best runs on validation data.", tables)
