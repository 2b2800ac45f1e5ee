from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks import simulation
from detlab.deploy.benchmark.result import BatchTiming, ExportResult, Latency
from detlab.report.results import Results
from detlab.score.thresholds import operating_point
from detlab.stages import report
from detlab.study.lab import Lab
from detlab.study.reading import assign, read_study, yaml

STUDY = """
name: trial
data: {source: demo, demo: {train: 8, val: 16}}
train: {epochs: 3, image_size: 64}
seeds: [0, 1, 2]
teachers:
  big: {model: yolo11s}
runs:
  base: {model: yolo11n}
  _gated: {model: yolo11n, dsg: true}
  bad: {model: yolo11n, loss: inner-ciou}
  gappy: {model: yolo11n, laed: true}
students:
  taught: {model: yolo11n, teacher: big}
tables:
  summary: {title: "<b>50% & more</b>", baseline: base, rows: [_gated, bad, gappy, taught, big]}
evaluate: {test: [_gated]}
exports: [_gated]
targets:
  t4: {runtime: tensorrt, precision: fp16, device: Tesla T4}
paper:
  title: A paper
  dataset: Scenes
  format: visdrone
  train_images: 8
  val_images: 16
  classes: 10
  epochs: 3
  image_size: 64
  protocol: ultralytics
  tables:
    main:
      title: Table 1
      baseline: base
      rows:
        base: {label: Baseline, AP: 20}
        _gated: {label: Gated, AP: 21}
        bad: {label: Loss, AP: 22}
        gappy: {label: Head, claim: better}
        absent: {label: Absent, AP: 25}
"""
BLURS = {"big": 0.01, "base": 0.1, "_gated": 0.04, "bad": 0.2, "gappy": 0.02, "taught": 0.1}
NAMES = [
    "<img src=x onerror=alert(1)>",
    "=1+1",
    r"50% & $x_1$ \input{a}",
    "a|b\nc",
    "_hidden",
    "行人",
    "$\\frac$",
    "@x",
    '"q", r',
    "[1]",
]


def blur_of(job):
    return None if job.label == "gappy-1" else BLURS[job.name]


@pytest.fixture(scope="session")
def study_with(tmp_path_factory):
    """Writes the study, with some changes, into a lab."""

    def study_with(lab, *assignments):
        document = yaml().load(STUDY)
        assign(document, assignments)
        yaml().dump(document, lab.params)
        (lab.root / "dvc.yaml").touch()
        return read_study(lab.params)

    return study_with


@pytest.fixture(scope="session")
def trial(tmp_path_factory, study_with):
    """A reported study of simulated models, with awkward names and one seed missing. Tests leave it as it is."""
    lab = Lab(tmp_path_factory.mktemp("lab"))
    study = study_with(lab)
    simulation.curate(lab, study, NAMES)
    simulation.finish(lab, study, blur_of)
    report.run(lab, study)
    return SimpleNamespace(lab=lab, study=study, results=Results.read(lab.reports), names=NAMES)


@pytest.fixture(scope="session")
def exported():
    """Gives findings with measured exports, from each run's latency in ms on each target; None for one that failed."""

    def export(findings, run, target, ms):
        model = findings.models_of(run)[0]
        network, whole = (
            Latency(p50_ms=p50, p95_ms=1.2 * p50, p99_ms=1.5 * p50, images_per_second=1000 / p50)
            for p50 in (ms or 9, 2 + (ms or 9))
        )
        return ExportResult(
            run=run,
            seed=model.result.seed,
            target=target,
            runtime="onnxruntime",
            precision="fp32",
            device="Intel(R) Xeon(R) Platinum 8375C CPU @ 2.90GHz" if target != "t4" else "Tesla T4",
            input=(64, 64),
            file=f"runs/exports/{run}-0/{target}/model.onnx",
            size_mb=10.4,
            status="passed" if ms else "failed",
            passed=bool(ms),
            problems=[] if ms else ["It loses 13.87 AP, more than the tolerance of 1.5."],
            AP=model.result.AP - (0.01 if ms else 13.87),
            AP50=model.result.AP50,
            AP_loss=0.01 if ms else 13.87,
            p50_ms=network.p50_ms,
            p95_ms=network.p95_ms,
            end_to_end_p50_ms=whole.p50_ms,
            peak_memory_mb=120,
            timings=[BatchTiming(batch=1, network=network, end_to_end=whole)],
            operating_point=operating_point(model.scores, findings.study.operating_point),
        )

    def exported(findings, **latencies):
        rows = [export(findings, run, target, ms) for run, own in latencies.items() for target, ms in own.items()]
        return replace(findings, study=findings.study.model_copy(update={"exports": list(latencies)}), exports=rows)

    return exported
