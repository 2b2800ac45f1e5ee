# A whole study in a few minutes on a laptop: does a teacher help YOLO11n learn generated aerial scenes in three epochs?
# Every setting is described in docs/study.md. `detlab plan` checks this file and shows what would run.
format: 1
name: demo

data:
  source: demo  # demo, visdrone, coco, or a folder

train:  # every run inherits these, and may override them under its own `train`
  epochs: 3
  image_size: 128
  batch: 8
  nominal_batch: 8
  optimizer: muon
  lr: 0.008
  momentum: 0.9
  schedule: trapezoid
  warmup_epochs: 0.5
  cls: 1.0
  mosaic: 0
  scale: 0.25
  translate: 0
  saturation: 0.4
  brightness: 0.3
  validate_every: 3

seeds: [0, 1, 2, 3]

teachers:
  detlab-n: {model: detlab-n, pretrained: false, train: {epochs: 9}}

runs:
  yolo11n: {model: yolo11n}

students:
  distilled: {model: yolo11n, teacher: detlab-n}

tables:
  distillation: {baseline: yolo11n, rows: [distilled]}

exports: [distilled]  # exported and timed, at the first seed

targets:
  cpu: {runtime: onnxruntime, precision: fp32}
  openvino-int8: {runtime: openvino, precision: int8, calibration_images: 64}
  t4: {runtime: tensorrt, precision: fp16, device: Tesla T4}  # "not measured" until the lab runs on one
