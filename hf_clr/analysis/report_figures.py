"""The report's figures."""

from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ..runs.curves import series
from .report_runs import Group, RunRecord

_COLOURS = 10
_LABEL_LENGTH = 100


def draw_curves_against(groups: list[Group], axis: str, title: str) -> Figure | None:
    """Every run's rate and validation loss. Seeds share a colour; past ten settings, a schedule's runs do."""
    if not any(series(run.history, "learning_rate", axis)[0] for group in groups for run in group.runs):
        return None
    labelled: dict[str, list[RunRecord]] = defaultdict(list)
    for group in groups:
        label = group.label if len(group.label) <= _LABEL_LENGTH else group.runs[0].name
        labelled[label if len(groups) <= _COLOURS else _schedule(group)] += group.runs
    figure = Figure(figsize=(9, 6 + 0.22 * len(labelled)), layout="constrained")
    rates, losses = figure.subplots(2, sharex=True, height_ratios=(2, 3))
    handles = {}
    for index, (label, runs) in enumerate(labelled.items()):
        for run in runs:
            rates.plot(*series(run.history, "learning_rate", axis), color=f"C{index}", linewidth=1)
            points = series(run.history, "eval_nll" if run.settings else "eval_loss", axis)
            (handles[label],) = losses.plot(*points, "o-", color=f"C{index}", markersize=3, linewidth=1)
    peaks = [max(values) for line in rates.lines if len(values := line.get_ydata()) and max(values) > 0]
    # Adam's and SGD's rates differ too much for one linear axis.
    rates.set(ylabel="Learning rate", yscale="log" if peaks and max(peaks) > 100 * min(peaks) else "linear")
    losses.set(xlabel=title, ylabel="Validation loss")
    return _finish(figure, handles)


def draw_batch_sizes(groups: list[Group]) -> Figure | None:
    """Draw the best setting's lowest validation loss for each schedule and batch size, as a mean over seeds."""
    best: dict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
    for group in groups:
        size = next(filter(None, map(_tokens_per_update, group.runs)), None)
        if size and (summary := group.summary("best_eval_nll")):
            point = (summary[0], summary[1] or 0.0)
            by_size = best[_schedule(group)]
            by_size[size] = min(point, by_size.get(size, point))
    if not best:
        return None
    figure = Figure(figsize=(9, 4 + 0.22 * len(best)), layout="constrained")
    axes = figure.subplots()
    handles = {}
    for schedule, by_size in best.items():
        means, spreads = zip(*(by_size[size] for size in sorted(by_size)), strict=True)
        handles[schedule] = axes.errorbar(sorted(by_size), means, spreads, marker="o", capsize=3 * any(spreads))
    sizes = sorted({size for by_size in best.values() for size in by_size})
    axes.set(xscale="log", xlabel="Batch size, in tokens", ylabel="Lowest validation NLL")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    return _finish(figure, handles)


def _tokens_per_update(run: RunRecord) -> int | None:
    batches = run.settings.get("gradient_accumulation_steps", 1) * run.results.get("num_processes", 0)
    return run.settings.get("max_tokens", 0) * batches or None


def _schedule(group: Group) -> str:
    optimizer = f", {group.settings['optim']}" if "optim" in group.settings else ""
    return group.settings.get("lr_scheduler_type", "stock Trainer") + optimizer


def _finish(figure: Figure, handles: dict[str, Any]) -> Figure:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    labels = [label[-_LABEL_LENGTH:] for label in handles]
    legend = figure.legend(handles.values(), labels, loc="outside lower left", frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)  # A run's name may have dollar signs.
    return figure
