"""Draw the race: each contender's validation NLL against the clock."""

from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for the colour-blind.
_COLOURS = ("#D55E00", "#E69F00", "#009E73", "#56B4E9", "#CC79A7", "#000000", "#0072B2", "#F0E442")
_SHOWN_ABOVE_SCORE = 1.0


def draw(curves, score, path):
    """The first curve is ours."""
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    for place, ((title, curve), colour) in enumerate(zip(curves.items(), _COLOURS, strict=False)):
        minutes, losses = [seconds / 60 for seconds, _ in curve], [nll for _, nll in curve]
        style = {"linewidth": 1.3, "zorder": 2} if place else {"linewidth": 2.8, "zorder": 3}
        axes.plot(minutes, losses, color=colour, label=title, marker="o", markevery=[-1], **style)
    axes.axhline(score, color="grey", linestyle=":", label="The stock run's final score")
    axes.set(xlabel="Minutes from the start of train(), with any search", ylabel="Validation NLL, nats a token")
    axes.set_xlim(left=0)
    axes.set_ylim(min(curve[-1][1] for curve in curves.values()) - 0.07, score + _SHOWN_ABOVE_SCORE)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
