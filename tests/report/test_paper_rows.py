from dataclasses import replace

import pytest

from benchmarks import simulation
from detlab.data.formats import read_dataset
from detlab.files import file_digest, write_text
from detlab.report.results import Results
from detlab.stages import inputs, report, resolve, train
from detlab.study.lab import Lab
from detlab.study.presets import compose
from detlab.study.reading import read_study

SHORT = ["train.epochs=1", "train.image_size=64", "train.batch=4", "train.precision=fp32", "seeds=[0]"]


@pytest.mark.parametrize(
    ("preset", "data", "table", "names", "claimed"),
    [
        ("yolo-dos", "visdrone", "distillation", ["yolo11m", "dos", "dos-mgd"], 2.9),
        ("yolo-ds", "coco", "scales", ["yolov8n", "ds-n"], 1.4),
    ],
)
def test_a_few_rows_train_on_real_images_and_reach_the_audit(preset, data, table, names, claimed, samples, tmp_path):
    lab = Lab(tmp_path)
    lab.params.write_text(compose(preset, samples / data, SHORT, [table]))
    study, dataset = read_study(lab.params), read_dataset(samples / data).dataset
    splits = {
        name: replace(split.select(range(4)), digests=[file_digest(samples / data / file) for file in split.files[:4]])
        for name, split in dataset.splits.items()
    }
    simulation.record(lab, replace(dataset, splits=splits))
    for name, text in inputs.render(lab, study).items():
        write_text(lab.inputs / name, text)
    for name in names:
        resolve.run(lab, study)
        train.run(lab, study, name, str(study.jobs_of(name)[0].seed))
    report.run_early(lab, study, score=True)

    results = Results.read(lab.reports)
    assert [run.name for run in results.runs] == names
    rows = [row for each in results.audit.tables for row in each.rows]
    assert all(row.finding == ("not comparable" if row.name in names else "not run") for row in rows)
    (ours,) = (row for each in results.audit.tables if each.name == table for row in each.rows if row.name == names[-1])
    assert (ours.paper_difference, len(ours.obstacles)) == (claimed, 3)
    figures = {path.name for path in (lab.reports / "figures").iterdir()}
    assert {"gradients.svg", "gradients.pdf", f"eigen-cam-{names[-1]}-0.jpg"} <= figures
    assert ("dso.svg" in figures) == (preset == "yolo-ds")
