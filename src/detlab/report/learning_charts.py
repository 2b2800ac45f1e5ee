"""Charts of how the models learned, and of what their gates read."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from detlab.report import charts
from detlab.report.cells import PROTOCOL_NAMES
from detlab.report.charts import Figure
from detlab.report.findings import Findings, Scored
from detlab.study.evaluate import default_protocol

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


def _curves(models: list[Scored], read: Reading, y: str, styles: charts.Styles) -> charts.Axes | None:
    runs = {
        model.result.name: [other for other in models if other.result.name == model.result.name] for model in models
    }
    curves = {name: values for name, own in runs.items() if (values := curve(own, read))}
    if not curves:
        return None
    axes, handles = charts.new("Epoch", y, 3.2), []
    for name, values in curves.items():
        style, epochs, seeds = styles[name], list(values), values.values()
        handles += axes.plot(epochs, list(map(np.mean, seeds)), marker="o" * (len(epochs) < 8), markersize=3, **style)
        axes.fill_between(epochs, list(map(min, seeds)), list(map(max, seeds)), color=style["color"], alpha=0.14, lw=0)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    charts.legend(axes, handles, list(curves))
    return axes


def training(findings: Findings, names: list[str], group: str, styles: charts.Styles) -> list[Figure]:
    band = "Mean over seeds, with their range shaded."
    models, figures = [model for name in names for model in findings.models_of(name)], []
    if axes := _curves(models, detection_loss, "Detection loss", styles):
        caption = f"{band} Distillation's term is left out. Different box losses are on different scales."
        figures.append(charts.finish(axes, f"loss-{group}", "Training loss", caption))
    # A curve keeps the protocol that scored it during training, which may not be the study's today.
    by_protocol: dict[str, list[Scored]] = {}
    default = default_protocol(findings.data.dataset.format if findings.data else "")
    for model in (model for model in models if model.history):
        by_protocol.setdefault(model.origin.curve_protocol or default, []).append(model)
    for place, (protocol, own) in enumerate(by_protocol.items()):
        if axes := _curves(own, lambda epoch: epoch.get("val/AP"), f"AP ({PROTOCOL_NAMES[protocol]} protocol)", styles):
            caption = f"{band} The stored model is always the last epoch's."
            if protocol != findings.protocol:
                caption += f" The tables are under another protocol, {PROTOCOL_NAMES[findings.protocol]}'s."
            name = f"validation-{group}" + f".{protocol}" * bool(place)
            figures.append(charts.finish(axes, name, "Validation AP during training", caption))
    return figures


def gradients(models: list[Scored], styles: charts.Styles) -> list[Figure]:
    norms = {model.result.name: np.array(list(model.gradients.values()), float) for model in models}
    norms = {name: values for name, values in norms.items() if (values > 0).any()}
    if not norms:
        return []
    axes, handles = charts.new("Depth, from the input to the head (%)", "Norm of the gradient"), []
    for name, values in norms.items():
        handles += axes.plot(np.linspace(0, 100, len(values)), values, lw=1.2, **styles[name])
    # The usual labels of a logarithmic axis are formulas, which the style turns off.
    axes.set_yscale("log", nonpositive="mask")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    every = np.concatenate(list(norms.values()))
    floor, caption = np.nanmax(every) * SHOWN_RANGE, "At the last step of training, for one seed of each run."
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
