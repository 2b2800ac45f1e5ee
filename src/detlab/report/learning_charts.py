"""Charts of how the models learned, and of what their gates read."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from detlab.report import charts
from detlab.report.cells import PROTOCOL_NAMES
from detlab.report.charts import Figure
from detlab.report.findings import Findings, Scored

SHOWN_RANGE = 1e-7
Epoch = dict[str, float]
Reading = Callable[[Epoch], float | None]


def detection_loss(epoch: Epoch) -> float:
    """Without distillation's term, so that a student can be set beside a plain run."""
    return sum(value for key, value in epoch.items() if key.startswith("loss/") and key != "loss/distill")


def curve(models: list[Scored], read: Reading) -> dict[int, list[float]]:
    """Each seed's value at each epoch that has one."""
    values: dict[int, list[float]] = {}
    for epoch in (epoch for model in models for epoch in model.history):
        if (value := read(epoch)) is not None:
            values.setdefault(int(epoch["epoch"]), []).append(value)
    return dict(sorted(values.items()))


def _curves(evidence: Findings, names: list[str], read: Reading, y: str) -> charts.Axes | None:
    curves = {name: values for name in names if (values := curve(evidence.models_of(name), read))}
    if not curves:
        return None
    axes, handles = charts.new("Epoch", y, 3.2), []
    for place, values in enumerate(curves.values()):
        style, epochs, seeds = charts.line_style(place), list(values), values.values()
        handles += axes.plot(epochs, list(map(np.mean, seeds)), marker="o" * (len(epochs) < 8), markersize=3, **style)
        axes.fill_between(epochs, list(map(min, seeds)), list(map(max, seeds)), color=style["color"], alpha=0.14, lw=0)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    charts.legend(axes, handles, list(curves))
    return axes


def training(evidence: Findings, names: list[str], group: str) -> list[Figure]:
    band = "Mean over seeds, with their range shaded."
    figures = []
    if axes := _curves(evidence, names, detection_loss, "Detection loss"):
        caption = f"{band} Distillation's term is left out. Different box losses are on different scales."
        figures.append(charts.finish(axes, f"loss-{group}", "Training loss", caption))
    y = f"AP ({PROTOCOL_NAMES[evidence.protocol]} protocol)"
    if axes := _curves(evidence, names, lambda epoch: epoch.get("val/AP"), y):
        caption = f"{band} The stored model is always the last epoch's."
        figures.append(charts.finish(axes, f"validation-{group}", "Validation AP during training", caption))
    return figures


def gradients(models: list[Scored]) -> list[Figure]:
    norms = {model.label: np.array(list(model.gradients.values()), float) for model in models}
    norms = {label: values for label, values in norms.items() if (values > 0).any()}
    if not norms:
        return []
    axes, handles = charts.new("Depth, from the input to the head (%)", "Norm of the gradient"), []
    for place, values in enumerate(norms.values()):
        handles += axes.plot(np.linspace(0, 100, len(values)), values, lw=1.2, **charts.line_style(place))
    # The usual labels of a logarithmic axis are formulas, which the style turns off.
    axes.set_yscale("log", nonpositive="mask")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    every = np.concatenate(list(norms.values()))
    floor, caption = np.nanmax(every) * SHOWN_RANGE, "At the last step of training."
    if (every < floor).any():
        axes.set_ylim(floor, 3 * np.nanmax(every))
        caption += " Some layers fall below the chart, as those of a level that had no object in that batch do."
    charts.legend(axes, handles, list(norms))
    return [charts.finish(axes, "gradients", "Gradient norms by layer", caption)]


def dso_surface(model: Scored, channels: NDArray[np.float32]) -> Figure:
    block, mean, rise = channels[np.isfinite(channels).all(1)].T
    reach = [(values.min(initial=0), 1.08 * values.max(initial=0.01)) for values in (mean, rise)]
    mu, d = np.meshgrid(*(np.linspace(*ends, 60) for ends in reach))
    axes = charts.new("μ, a channel's mean", "d, its peak minus its mean", 3.9)
    surface = axes.contourf(mu, d, mu * d + mu + d, 12, cmap="Greys", alpha=0.45)
    axes.figure.colorbar(surface, label="y = μd + μ + d", pad=0.02, use_gridspec=False)
    dots = axes.scatter(mean, rise, 5, block + 1, cmap="viridis", linewidths=0, rasterized=True)
    axes.figure.colorbar(dots, label="Gated block, from the input", pad=0.03, use_gridspec=False)
    axes.axline((0, 0), slope=1, color=charts.RIVAL, lw=1.2)
    axes.set(xlim=reach[0], ylim=reach[1])
    axes.grid(False)
    caption = (
        "One dot for each channel that enters a gated block, on each example image. The paper reads channels above the "
        "line d = μ as sparse responses to small objects, and those below it as broad ones."
    )
    return charts.finish(axes, "dso", f"The DSO surface: {model.label}", caption)
