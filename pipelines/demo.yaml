# A whole study in a few minutes on a laptop: does distillation help YOLO11n on generated aerial scenes?
# Every setting is described in docs/study.md. `detlab plan` checks this file and shows what would run.
format: 1
name: demo

data:
  source: demo  # demo, visdrone, coco, or a folder

train:  # every run inherits these, and may override them under its own `train`
  epochs: 14
  image_size: 128
  batch: 16
  nominal_batch: 16
  optimizer: adamw
  lr: 0.004
  momentum: 0.9
  warmup_epochs: 1
  scale: 0.25
  close_mosaic: 3
  validate_every: 7

seeds: [0, 1]

teachers:
  yolo11s: {model: yolo11s}

runs:
  yolo11n: {model: yolo11n}

students:
  yolo11n-mgd: {model: yolo11n, teacher: yolo11s, distill: {method: mgd, alpha: 0.3}}

tables:
  distillation: {baseline: yolo11n, rows: [yolo11n-mgd]}

exports: [yolo11n-mgd]  # exported and timed, at the first seed

targets:
  cpu: {runtime: onnxruntime, precision: fp32}
  cpu-fp16: {runtime: onnxruntime, precision: fp16}
  openvino: {runtime: openvino, precision: fp32}
  openvino-int8: {runtime: openvino, precision: int8, calibration_images: 64}
  t4: {runtime: tensorrt, precision: fp16, device: Tesla T4}  # "not measured" until the lab runs on one
