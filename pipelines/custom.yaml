# Your own data, on detlab's general model with a pretrained backbone.
# `detlab init LAB --data FOLDER` writes this study afresh, to fit your data, your machine and your hours.
format: 1
name: custom

data:
  source: dataset

train:
  epochs: 50
  image_size: 640
  batch: 8
  nominal_batch: 8
  optimizer: muon
  lr: 0.008
  momentum: 0.9
  schedule: trapezoid
  warmup_epochs: 1
  cls: 1.0
  mosaic: 0.5

seeds: [0, 1, 2]

teachers: {}
students: {}

runs:
  detlab-n: {model: detlab-n, train: {freeze: 3, backbone_lr: 0.04}}

exports: [detlab-n]

targets:
  cpu: {runtime: onnxruntime}
