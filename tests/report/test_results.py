import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from detlab.data.record import Dataset
from detlab.deploy.benchmark.result import ExportResult
from detlab.files import path_digest
from detlab.report.audit import audit, judge
from detlab.report.data_card import object_sizes
from detlab.report.statistics import Difference
from detlab.report.writing import results_of, write
from detlab.stages import identity, report
from detlab.study.lab import Lab


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_results_hold_the_public_keys(trial):
    stored = json.loads((trial.lab.reports / "results.json").read_text())
    assert len(stored["runs"]) == 15
    assert {(run["name"], run["teacher"]) for run in stored["runs"] if run["teacher"]} == {("taught", "big")}
    assert all(run["protocol"] == "visdrone" and 0 < run["AP"] <= run["AP50"] for run in stored["runs"])
    (export,) = stored["exports"]
    keys = ("run", "seed", "runtime", "precision", "device", "file", "AP", "p50_ms")
    assert [export[key] for key in keys] == ["_gated", 0, "tensorrt", "fp16", "Tesla T4", None, None, None]


def test_a_table_gives_each_rows_paired_verdict(trial):
    rows = {row["Run"]: row for row in read_csv(trial.lab.reports / "tables/table-summary.csv")}
    assert {name: (row["Verdict"], row["Verdict note"]) for name, row in rows.items()} == {
        "base": ("baseline", ""),
        "_gated": ("better", ""),
        "bad": ("worse", ""),
        "gappy": ("no verdict", "seeds are missing"),
        "taught": ("cannot tell", rows["taught"]["Verdict note"]),
        "big": ("better", "over images, for these models only"),
    }
    assert "settle" in rows["taught"]["Verdict note"]
    bad, base = (np.mean([run.AP for run in trial.results.runs if run.name == name]) for name in ("bad", "base"))
    assert float(rows["bad"]["ΔAP"]) == pytest.approx(bad - base)
    assert (rows["bad"]["ΔAP over"], rows["big"]["ΔAP over"]) == ("seeds and images", "images")
    assert [name for name, row in rows.items() if row["AP margin over images"]] == ["big"]
    assert (rows["gappy"]["Seeds"], rows["gappy"]["Seeds missing"]) == ("2", "seed 1 not trained")


def test_neither_a_teacher_nor_a_run_that_lost_a_seed_is_the_best(trial):
    means = {run.name: run.AP.mean for run in trial.results.summaries}
    assert means["big"] > means["gappy"] > means["_gated"]
    assert trial.results.best == "_gated"
    metrics = json.loads((trial.lab.reports / "metrics.json").read_text())
    assert metrics["_gated"]["visdrone"]["AP"] == means["_gated"]


def test_the_test_split_is_reported_apart(trial):
    assert [row["Run"] for row in read_csv(trial.lab.reports / "tables/test.csv")] == ["_gated"]


def test_names_stay_text_in_csv_latex_and_markdown(trial):
    tables = trial.lab.reports / "tables"
    expected = {f"'{name}" if name[0] in "=@" else name for name in trial.names}
    assert {row["Class"] for row in read_csv(tables / "data-classes.csv")} == expected
    assert expected < set(read_csv(tables / "classes.csv")[0])
    latex, markdown = ((tables / f"data-classes.{suffix}").read_text() for suffix in ("tex", "md"))
    for line in (r"50\% \& \$x\_1\$ \textbackslash{}input\{a\} &", r"a\textbar{}b c &", "{[}1{]} &", r"\_hidden &"):
        assert f"\n{line}" in latex
    for line in (r"| \<img src=x onerror=alert(1)\> |", r"| a\|b c |"):
        assert f"\n{line}" in markdown
    assert r"\caption{\textless{}b\textgreater{}50\% \& more" in (tables / "table-summary.tex").read_text()


@pytest.fixture
def lab(trial, tmp_path):
    shutil.copytree(trial.lab.root, tmp_path / "copy")
    return Lab(tmp_path / "copy")


def test_the_same_results_give_the_same_report_elsewhere_without_images_or_torch(trial, lab, run):
    shutil.rmtree(lab.fetched)
    shutil.rmtree(lab.reports)
    program = (
        "import sys; from detlab.stages import report; from detlab.study.lab import Lab;"
        "from detlab.study.reading import read_study; lab = Lab.find(); report.run(lab, read_study(lab.params));"
        "assert 'torch' not in sys.modules"
    )
    run("python", "-c", program, cwd=lab.root)
    assert path_digest(lab.reports) == path_digest(trial.lab.reports)


def test_a_model_of_other_settings_counts_as_missing_and_so_do_its_students(lab, study_with):
    study = study_with(lab, "runs.bad.train.lr=0.5", "teachers.big.train.lr=0.5")
    identity.resume_folder(lab, study, study.jobs_of("bad")[2]).mkdir(parents=True)
    shutil.rmtree(lab.scores / "base-0")
    gaps = {f"{gap.name}-{gap.seed}": gap.reason for gap in report.gather(lab, study).missing}
    stale = dict.fromkeys(["big-0", "bad-0", "bad-1", "taught-0", "taught-1", "taught-2"], "out of date")
    assert gaps == stale | {"bad-2": "unfinished or failed", "base-0": "not scored", "gappy-1": "not trained"}


def test_scores_under_other_settings_are_not_served(lab, study_with):
    assert report.gather(lab, study_with(lab, "evaluate.iou=0.5")).scored == []


def test_a_study_that_has_not_begun_has_a_page(tmp_path, study_with, run):
    study_with(Lab(tmp_path))
    run("detlab", "report", cwd=tmp_path)
    page = (tmp_path / "reports/index.html").read_text()
    assert "No model has a score yet" in page
    assert "0 of 16 models" in page
    assert not (tmp_path / "runs").exists()


def test_measured_exports_are_drawn_for_each_device(trial, tmp_path):
    def export(run, device, p50_ms):
        figures = {"AP": 30, "p50_ms": p50_ms, "passed": True, "status": "passed"}
        return ExportResult(
            run=run, seed=0, target=device, runtime="tensorrt", precision="fp16", device=device, **figures
        )

    findings = report.gather(trial.lab, trial.study)
    exports = [export("_gated", "cpu", 12.5), export("base", "cpu", 9), export("base", "t4", 2)]
    results = write(replace(findings, exports=exports, data=replace(findings.data, is_current=False)), tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert "12.50 ms" in page.partition("</header>")[0]
    assert "The data or its settings have changed" in page
    assert ["_gated" in (tmp_path / f"figures/latency-{at}.svg").read_text() for at in (0, 1)] == [True, False]
    assert [row["p50_ms"] for row in read_csv(tmp_path / "plots/latency.csv")] == ["12.5", "9.0", "2.0"]
    assert [row.latency_ms for row in results.audit.tables[0].rows[:2]] == [2, None]


def audit_findings(findings):
    return {row.name: row.finding for row in results_of(findings).audit.tables[0].rows}


@pytest.fixture
def like_the_paper(trial, study_with, tmp_path):
    """The trial's findings, as if its data were the paper's, with some changes to its study."""
    findings = report.gather(trial.lab, trial.study)
    return lambda *changes: replace(findings, study=study_with(Lab(tmp_path), "data={source: scenes}", *changes))


def test_the_audit_judges_each_claim_under_the_papers_protocol(trial, like_the_paper):
    findings = like_the_paper()
    expected = {"base": None, "_gated": "holds", "bad": "refuted", "gappy": "no verdict", "absent": "not run"}
    assert audit_findings(findings) == expected
    base = audit(findings, findings.study.paper).tables[0].rows[0]
    own = [run.val["ultralytics"]["AP"] for run in trial.results.runs if run.name == "base"]
    assert (base.paper.AP, base.ours.AP.mean) == (20, pytest.approx(np.mean(own)))


@pytest.mark.parametrize(
    "change",
    [
        "data.source=demo",
        "paper.train_images=80",
        "paper.val_images=17",
        "paper.format=coco",
        "train.epochs=2",
        "runs.base.train.epochs=2",
        "train.image_size=96",
        "runs._gated.weights=yolo11n",
        "evaluate.slice=64",
    ],
)
def test_other_data_or_a_shorter_schedule_confirms_nothing(change, like_the_paper):
    findings = like_the_paper(change)
    row = audit(findings, findings.study.paper).tables[0].rows[1]
    assert (row.finding, row.difference.verdict, len(row.obstacles)) == ("not comparable", None, 1)


@pytest.mark.parametrize(
    ("claim", "claimed", "low", "high", "verdict", "finding"),
    [
        ("better", 1, 0.2, 1.5, "better", "holds"),
        ("better", 3, 0.2, 1.5, "better", "smaller than claimed"),
        ("better", 3, -0.2, 0.3, "cannot tell", "smaller than claimed"),
        ("better", 1, -0.2, 1.5, "cannot tell", "cannot tell"),
        ("better", None, -2, -1, "worse", "refuted"),
        ("worse", -1, -3, -2, "worse", "holds"),
        ("worse", -4, -3, -2, "worse", "smaller than claimed"),
        (None, 0, 1, 2, "better", "no claim"),
    ],
)
def test_a_claim_is_judged_by_its_sign_and_its_size(claim, claimed, low, high, verdict, finding):
    ours = Difference(mean=(low + high) / 2, low=low, high=high, pairs=3, verdict=verdict)
    assert judge(claim, claimed, ours) == finding


def test_object_sizes_are_at_the_training_size(trial):
    dataset = Dataset.load(trial.lab.record)
    own = dataset.splits["val"]
    expected = [(width * height) ** 0.5 / 2 for _, _, width, height in own.boxes[~own.ignored]]
    assert own.sizes.max() == 128
    assert object_sizes(dataset, 64)["val"] == pytest.approx(expected)


def test_a_lab_of_the_first_release_keeps_its_report_until_it_is_upgraded(lab, run):
    (lab.root / "dvc.yaml").write_text("stages:\n  check:\n    cmd: detlab stage check\n")
    before = path_digest(lab.reports)
    assert "detlab upgrade" in run("detlab", "report", cwd=lab.root, status=2).stderr
    assert path_digest(lab.reports) == before
