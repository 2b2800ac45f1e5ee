# Both papers' models on the demo's scenes, from scratch: YOLO-DS-n, and YOLO-DoS distilled from YOLO11s.
format: 1
name: demo-papers

data:
  source: demo

train:
  epochs: 16
  image_size: 128
  batch: 16
  nominal_batch: 16
  optimizer: adamw
  lr: 0.004
  momentum: 0.9
  warmup_epochs: 1
  scale: 0.25
  close_mosaic: 3
  validate_every: 4

seeds: [0]

teachers:
  yolo11s: {model: yolo11s}

runs:
  yolo-ds-n: {model: yolo-ds-n}

students:
  yolo-dos-mgd: {model: yolo-dos, teacher: yolo11s, distill: {method: mgd, alpha: 0.3, normalize: false}}

exports: [yolo-ds-n, yolo-dos-mgd]

targets:
  cpu: {runtime: onnxruntime, precision: fp32}
  cpu-fp16: {runtime: onnxruntime, precision: fp16}
