import json

STUDY = """
data: {source: replaced, allow_leaks: true}
train:
  {epochs: 70, image_size: 480, batch: 2, nominal_batch: 2, optimizer: muon, lr: 0.008, momentum: 0.9, cls: 1.0,
   schedule: trapezoid, warmup_epochs: 3, mosaic: 0, scale: 0, translate: 0, flip: 0, hue: 0, saturation: 0,
   brightness: 0, validate_every: 0}
seeds: [0]
teachers: {}
runs:
  memory: {model: yolo11n}
students: {}
exports: [memory]
targets:
  cpu: {runtime: onnxruntime, timing: {runs: 3, warmup: 1}}
"""


def test_a_few_real_images_are_learnt_through_the_stored_model_the_export_and_the_scorer(new_lab, samples, tmp_path):
    source = samples / "visdrone/VisDrone2019-DET-val"
    for split in ("train", "val"):
        for part in ("images", "annotations"):
            (tmp_path / split / part).mkdir(parents=True)
            for file in sorted((source / part).iterdir())[:100:25]:
                (tmp_path / split / part / file.name).write_bytes(file.read_bytes())
    lab = new_lab(STUDY.replace("replaced", json.dumps(str(tmp_path))))
    lab.repro("report")

    results = json.loads((lab.root / "reports/results.json").read_text())
    assert results["runs"][0]["AP50"] >= 50
    found = lab.root / "found"
    lab("detlab", "predict", results["exports"][0]["file"], tmp_path / "val/images", "--out", found, "--submission")
    score = (
        "detlab",
        "score",
        "--truth",
        tmp_path / "val",
        "--detections",
        found / "visdrone",
        "--protocol",
        "visdrone",
        "--json",
    )
    assert json.loads(lab(*score).stdout)["AP50"] >= 50
