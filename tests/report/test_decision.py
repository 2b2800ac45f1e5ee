"""What the report says to ship, and what it marks or refuses to judge."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest

import detlab
from detlab.files import write_json
from detlab.models.model_card import TrainingInputs
from detlab.report import accuracy_charts, cells, charts, grid_charts, learning_charts, tabulation
from detlab.report.answer import answer
from detlab.report.closing import closing_lines, predict_command
from detlab.report.comparisons import ranking
from detlab.report.sheets import Sheet
from detlab.report.writing import results_of
from detlab.score.result import CapEffect
from detlab.stages import report
from detlab.study.lab import Lab
from detlab.train import versions

TARGETS = "targets={cpu: {runtime: onnxruntime}, t4: {runtime: tensorrt}}"


@pytest.fixture(scope="module")
def findings(trial):
    return report.gather(trial.lab, trial.study)


@pytest.fixture
def under(findings, study_with, tmp_path):
    """The trial's findings, with some changes to its study."""
    return lambda *changes: replace(findings, study=study_with(Lab(tmp_path), TARGETS, *changes))


def opening(findings):
    results = results_of(findings)
    return answer(findings, results, ranking(findings, results.summaries))


def changed(findings, run, origin=None, result=None, scores=None):
    """With other fields in one run's origins, results, or scores under every protocol."""

    def change(model):
        val = {protocol: own.model_copy(update=scores) for protocol, own in model.result.val.items()}
        update = {"val": val} | (result or {})
        return replace(
            model, origin=model.origin.model_copy(update=origin), result=model.result.model_copy(update=update)
        )

    return replace(findings, scored=[change(model) if model.result.name == run else model for model in findings.scored])


def rows(findings):
    return {row.name: row for row in results_of(findings).tables[0].rows}


def test_the_file_to_ship_is_an_export_with_its_own_figures(under, exported):
    findings = exported(under(), base={"cpu": 9, "t4": 2}, bad={"cpu": 5})
    results, export = results_of(findings), findings.exports[0]
    ship, overall = results.ship, export.operating_point.overall
    assert (results.best, results.choice.run, ship.run, ship.seed, ship.target) == ("_gated", "base", "base", 0, "cpu")
    assert (ship.file, ship.AP, ship.p50_ms, ship.input) == (export.file, export.AP, 9, (64, 64))
    assert (ship.confidence, ship.precision, ship.recall) == (overall.confidence, overall.precision, overall.recall)
    page = opening(findings)
    assert (page.headline, page.facts[0].value) == ("Ship base, the best so far", f"{export.AP:.2f}")
    assert any(re.fullmatch("_gated scores higher .* is not under `exports`.", each) for each in page.sentences)
    lines = closing_lines(results)
    assert lines[:2] == [
        f"Ship {export.file}",
        f"  base, seed 0: AP {export.AP:.2f} at 64×64, 9.00 ms for the network on {export.device}.",
    ]
    assert re.fullmatch(r"Table summary: better: _gated .*; worse: bad .*; cannot tell: taught .*gappy.*", lines[3])


@pytest.mark.parametrize(
    ("limits", "choice", "shipped"),
    [
        ("{}", "_gated", ("_gated", "cpu")),
        # 12 ms for the network is 16.8 ms from image to boxes at p95.
        ("{max_latency_ms: {cpu: 15}}", "base", ("base", "cpu")),
        ("{max_latency_ms: {cpu: 15}, latency_figure: network_p50}", "_gated", ("_gated", "cpu")),
        ("{max_latency_ms: {t4: 15}}", "base", ("base", "t4")),
        ("{max_latency_ms: {t4: 1}}", "_gated", None),
        ("{max_latency_ms: {cpu: 1}}", None, None),
        ("{max_size_mb: 5}", None, None),
    ],
)
def test_a_model_that_breaks_a_limit_or_is_not_measured_is_not_shipped(limits, choice, shipped, under, exported):
    findings = exported(under(f"registry={limits}"), _gated={"cpu": 12}, base={"cpu": 9, "t4": 2})
    results = results_of(findings)
    assert (results.choice and results.choice.run) == choice
    assert (results.ship and (results.ship.run, results.ship.target)) == shipped
    for first in (opening(findings).headline, closing_lines(results)[0]):
        assert first.startswith("Ship " if shipped else "Nothing to ship")


def test_a_change_of_a_limit_renders_the_report_again(trial, under):
    inputs = [
        report.inputs(trial.lab, under(*change).study)
        for change in ([], ["registry.max_size_mb=5"], ["registry.min_gain=1"])
    ]
    assert inputs[0] == inputs[2] != inputs[1]


def test_rows_trained_by_two_versions_get_no_verdict_and_only_the_older_are_retrained(findings, monkeypatch):
    monkeypatch.setitem(versions.RAISED, "loop", 2)
    for run in findings.study.all_runs:
        findings = changed(findings, run, origin={"part_versions": {"loop": 1 if run == "bad" else 2}})
    table, results = rows(findings), results_of(findings)
    assert (table["bad"].difference.verdict, table["_gated"].difference.verdict) == (None, "better")
    assert table["bad"].difference.obstacle == "trained with different versions of loop"
    assert [name for name, row in table.items() if "older code" in row.caveats] == ["bad"]
    command = "`dvc repro --force --single-item train@bad-0 train@bad-1 train@bad-2` and then `dvc repro`"
    assert command in closing_lines(results)[-1]
    assert any(command in warning for warning in opening(findings).warnings)


def test_another_input_size_other_classes_a_cap_and_earlier_data_are_said_beside_the_score(findings, trial):
    findings = changed(findings, "big", result={"input_size": (640, 640)}, scores={"missing_classes": trial.names[:2]})
    findings = changed(findings, "taught", scores={"extra_classes": ["boat"]})
    findings = changed(
        findings, "bad", scores={"caps": [CapEffect(setting="protocol", limit=100, images=3, AP_without=77)]}
    )
    findings = changed(findings, "_gated", origin={"inputs": TrainingInputs(seed=0, settings={}, data="before")})
    results = results_of(findings)
    sheet = tabulation.comparison(results.tables[0], results)
    assert {row[0].text: row[2].printed_note for row in sheet.rows} == {
        "base": "",
        "_gated": "earlier data",
        "bad": "77.00 without the cap",
        "gappy": "",
        "taught": "extra classes",
        "big": "at 640 px; 8 of 10 classes",
    }
    assert "big: Scored at 640 × 640 pixels, where the recipe has 64." in sheet.notes
    assert "taught: The dataset lacks the model's 'boat'." in sheet.notes
    assert rows(findings)["big"].difference.obstacle == "scored on different classes"


def test_one_seed_gets_an_interval_over_images_and_no_verdict(under):
    findings = under("seeds=[0]")
    findings = replace(findings, scored=[model for model in findings.scored if model.result.seed == 0], missing=[])
    change = rows(findings)["bad"].difference
    assert (change.over, change.verdict, change.obstacle) == ("images", None, "one seed")
    assert change.low < change.mean < change.high < 0


def words(figure):
    return re.findall("<text[^>]*>([^<]*)", figure.files["svg"].decode())


STYLES = {
    name: charts.line_style(place) for place, name in enumerate(["base", "_gated", "bad", "gappy", "taught", "big"])
}


def test_a_training_curve_is_labelled_with_the_protocol_that_scored_it(under):
    findings = changed(under("evaluate.protocol=coco"), "bad", origin={"curve_protocol": "coco"})
    with charts.styled():
        _, *curves = learning_charts.training(findings, ["base", "bad"], "all", STYLES)
    shown = [{"base", "bad", "AP (VisDrone protocol)", "AP (COCO protocol)"} & set(words(each)) for each in curves]
    assert shown == [{"base", "AP (VisDrone protocol)"}, {"bad", "AP (COCO protocol)"}]
    assert STYLES["bad"]["color"] in curves[1].files["svg"].decode()


def test_the_latency_chart_does_not_magnify_rounding(under, exported):
    exports = exported(under(), bad={"cpu": 9, "other": 9.1}).exports
    exports[1].AP += 0.03
    with charts.styled():
        figure = accuracy_charts.latency(exports, 0, "coco", STYLES)
    numbers = words(figure)[words(figure).index("Median latency of the network (ms)") + 1 :]
    ticks = [float(text) for text in numbers[: numbers.index("AP (COCO protocol)")]]
    assert max(ticks) - min(ticks) >= 1.5
    assert (words(figure).count("bad"), STYLES["bad"]["color"] in figure.files["svg"].decode()) == (1, True)


def test_a_grid_over_a_number_is_plotted_against_it(under):
    def plots(*changes):
        findings = under(*changes)
        with charts.styled():
            return grid_charts.against_numbers(findings, results_of(findings).tables[0], STYLES)

    assert plots() == []
    (figure,) = plots(
        *(f"runs.{run}={{model: yolo11n, train: {{lr: {lr}}}}}" for run, lr in [("bad", 0.1), ("gappy", 0.001)])
    )
    assert {"train.lr", "0.001", "0.01", "0.1"} <= set(words(figure))


def test_latex_has_a_label_display_names_and_the_best_row_in_bold(under):
    results = results_of(under("tables.summary.labels={big: Teacher & co}"))
    latex = tabulation.comparison(results.tables[0], results).files["tex"]
    assert r"\label{tab:table-summary}" in latex
    assert {line.split(" & ")[0] for line in latex.splitlines() if r"\textbf" in line} == {r"\textbf{Teacher \& co}"}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_latex_tables_keep_their_size_in_a_two_column_paper(trial, tmp_path):
    wide = Sheet(
        "wide",
        "AP by class",
        "",
        ["Run", *(f"class {n}" for n in range(80))],
        [[cells.name("run"), *[cells.number(12.5)] * 80]] * 60,
    )
    tables = [wide.files["tex"], *(file.read_text() for file in (trial.lab.reports / "tables").glob("*.tex"))]
    # Without the last resort of shrinking, a table that is too wide or too long is an overfull box or float.
    body = re.sub(r"\\(begin|end)\{adjustbox\}(\{.*\})?", "", "\\clearpage\n".join(tables)).replace("行人", "x")
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\textwidth=496pt\textheight=650pt"
    (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    done = subprocess.run(
        ["pdflatex", "-draftmode", "-halt-on-error", "paper"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stdout[-2000:]
    assert re.findall("(?:Overfull|Float too large).*", done.stdout) == []


def test_results_come_as_pandas_tables(trial, under, exported, tmp_path):
    results = results_of(exported(under(), base={"cpu": 9}))
    write_json(tmp_path / "reports/results.json", results.model_dump(mode="json"))
    tables = detlab.results(tmp_path)
    assert tables.runs.groupby("run").AP.mean().to_dict() == pytest.approx(
        tables.summaries.set_index("run").AP.to_dict()
    )
    assert tables.comparisons.query("verdict == 'worse'").run.tolist() == ["bad"]
    assert tables.ship[["run", "confidence", "input_width"]].to_numpy().tolist() == [
        ["base", results.ship.confidence, 64]
    ]
    assert tables.thresholds["class"].dropna().tolist() == trial.names
    assert tables.missing.to_numpy().tolist() == [["gappy", 1, "not trained"]]
    assert (len(tables.classes), len(tables.errors), len(tables.audit), len(tables.teachers)) == (150, 6, 5, 1)
    assert detlab.results(trial.lab.root).ship.empty


def test_the_results_of_the_first_release_come_as_tables_too(request, tmp_path):
    (tmp_path / "reports").mkdir()
    shutil.copy(request.config.rootpath / "tests/released/0.1.0/results.json", tmp_path / "reports")
    assert not detlab.results(tmp_path).runs.empty


def test_the_command_repeats_every_setting_that_the_threshold_was_measured_with(under, exported):
    ship = results_of(exported(under(), base={"cpu": 9})).ship
    point = ship.operating_point.model_copy(update={"iou": 0.5, "slice": 320})
    command = predict_command(ship.model_copy(update={"operating_point": point, "runtime": "torch"}))
    assert command.endswith(f"--confidence {ship.confidence} --iou 0.5 --max-detections 500 --slice 320 --size 64 64")
