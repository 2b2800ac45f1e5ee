"""The section "Why it fails": where one model loses its AP, in a few sentences, charts and pictures."""

from detlab.report import accuracy_charts, cells, charts, pictures, tabulation
from detlab.report.findings import Findings, Scored
from detlab.report.layout import Block
from detlab.report.sheets import Cell, Sheet
from detlab.score.error_analysis import ErrorType

MOST_NAMED = 3
NOTICEABLE = 0.05
ERROR_NAMES: dict[ErrorType, str] = {
    "classification": "wrong classes",
    "localisation": "badly placed boxes",
    "both": "boxes wrong in both",
    "duplicates": "duplicates",
    "background": "boxes on background",
    "misses": "missed objects",
}


def sentences(model: Scored) -> list[str]:
    """Where the AP is lost: by error type, by class and by size."""
    errors, result = model.errors, model.result
    largest = sorted((kind for kind in errors.lost if errors.lost[kind] >= NOTICEABLE), key=lambda k: -errors.lost[k])
    found = [f"{model.label}, has no error that costs AP50."]
    if not errors.AP50:
        found = [f"{model.label}, finds no object."]
    elif largest:
        first, *rest = (f"{ERROR_NAMES[kind]} ({errors.lost[kind]:.1f})" for kind in largest[:MOST_NAMED])
        found = [f"{model.label}, loses most points of AP50 to {', then '.join([first, *rest])}."]
    if result.AP and result.AP50:
        found.append(f"Boxes that are right but not tight cost {result.AP50 - result.AP:.1f} more, from AP50 to AP.")
    classes = zip(result.per_class.items(), errors.classes, strict=True)
    scored = sorted((ap, name, cells.counted(own.objects, "object")) for (name, ap), own in classes if ap is not None)
    if weakest := scored[: min(MOST_NAMED, len(scored) // 2)]:
        listed = ", ".join(f"{charts.short(name)} (AP {ap:.1f} on {count})" for ap, name, count in weakest)
        found.append(f"The weakest {'class is' if len(weakest) == 1 else 'classes are'} {listed}.")
    if len(errors.sizes) > 1:
        worst, *_, best = sorted(errors.sizes, key=lambda size: size.AP50)
        found.append(
            f"By size, it is weakest on objects {worst.label} across (AP50 {worst.AP50:.1f}), and best on those "
            f"{best.label} ({best.AP50:.1f})."
        )
    return found + result.scores.notes


def _error_types(focus: list[Scored], styles: charts.Styles) -> charts.Figure:
    series = {model.result.name: [(model.errors.lost[kind], None) for kind in ERROR_NAMES] for model in focus}
    axes = charts.bars(list(ERROR_NAMES.values()), series, "AP50 gained by fixing this alone", styles=styles)
    caption = (
        "TIDE's types: classification, localisation, both, duplicates, background and misses, at seed "
        f"{focus[0].result.seed}. The gains need not add up to all that is lost."
    )
    return charts.finish(axes, "error-types", "Where AP50 is lost", caption)


def _label_errors(model: Scored) -> Sheet:
    rows = [
        {
            "Image": Cell(f"{place + 1}. {error.file}", style="prose", values={"": error.file}),
            "Box": Cell(", ".join(f"{side:.0f}" for side in error.box)),
            "Detected": Cell(error.detected),
            "Confidence": cells.number(error.confidence),
            "Labelled": Cell(error.labelled or "nothing"),
        }
        for place, error in enumerate(model.errors.label_errors)
    ]
    caption = "A box is left, top, width and height. Corrected validation labels are scored again, and retrain nothing."
    return Sheet.of("label-errors", "Where these labels are", caption, rows)


def blocks(findings: Findings, focus: list[Scored], every_run: Block, styles: charts.Styles) -> list[Block]:
    """About the first model of `focus`, with the others beside it."""
    assert findings.data
    (model, *beside), classes, val = focus, findings.classes, findings.data.dataset.splits["val"]
    summary = [_error_types(focus, styles), *accuracy_charts.by_size(findings, focus, styles)]
    found = [
        Block(lead=" ".join(sentences(model)), figures=summary),
        Block(figures=[accuracy_charts.by_class(findings, focus, styles), accuracy_charts.confusion(model, classes)]),
        Block(figures=[accuracy_charts.precision_recall(each, classes) for each in focus]),
        every_run,
    ]
    if figures := pictures.worst_images(val, model, beside, classes):
        note = "Each class is at its threshold with the best F1. Click a picture to enlarge it."
        key = {meaning: "#{:02x}{:02x}{:02x}".format(*colour) for meaning, colour in pictures.COLOURS.items()}
        found.append(Block("The images with most errors", [note], key, figures, across=len(focus) + 1))
    if figures := pictures.label_errors(val, model):
        note = (
            "The model is surer of each of these boxes than of half its right boxes of that class, yet the labels "
            "disagree. Either may be wrong."
        )
        sheet = _label_errors(model)
        found += [Block("Likely label errors", [note], figures=figures, across=6), tabulation.folded(sheet)]
    return found
