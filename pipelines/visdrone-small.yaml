# Do the papers' ideas work on real images? On a few hundred VisDrone images, in a few CPU-hours.
# Start it with `detlab init LAB --study visdrone-small --data FOLDER`. docs/figures.md has the results.
format: 1
name: visdrone-small

data:
  source: dataset  # a folder in VisDrone's layout

# One recipe for every row. On a GPU, remove `crop` and raise `epochs`.
train:
  epochs: 32
  image_size: 640
  crop: 256
  batch: 8
  nominal_batch: 8
  optimizer: muon
  lr: 0.008
  momentum: 0.9
  warmup_epochs: 1
  cls: 1.0
  mosaic: 0
  scale: 0.25
  translate: 0
  saturation: 0.4
  brightness: 0.3
  validate_every: 0

seeds: [0, 1, 2]

teachers:
  teacher: {model: drone-n, train: {epochs: 64}}
  # It teaches nobody. A teacher is trained at one seed only, and on a CPU this model costs seven times YOLO11n.
  yolo-dos: {model: yolo-dos}

runs:
  yolo11n: {model: yolo11n}
  drone-n: {model: drone-n}
  detlab-n-960:  # what `detlab init` chooses for such data; its backbone is pretrained on ImageNet
    model: detlab-n
    train: {epochs: 40, image_size: 960, schedule: trapezoid, freeze: 3, backbone_lr: 0.04}
  yolo11s: {model: yolo11s}
  yolo11n-long: {model: yolo11n, train: {epochs: 136}}  # about the time of `teacher` and `distilled` together
  yolo11n-p2: {model: yolo11n-p2}
  yolo-ds-n: {model: yolo-ds-n}
  shape-nwd: {model: yolo11n, loss: shape-nwd}
  shape-nwd-printed: {model: yolo11n, loss: shape-nwd-printed}

students:
  mgd: {model: yolo11n, teacher: teacher, distill: {method: mgd, normalize: false}}
  feature: {model: yolo11n, teacher: teacher, distill: {method: feature, normalize: false}}
  distilled: {model: yolo11n, teacher: teacher}

tables:
  models: {title: Architectures, baseline: yolo11n, rows: [yolo11s, yolo11n-p2, yolo-ds-n, yolo-dos, drone-n]}
  small-objects: {title: Models for small objects, baseline: drone-n, rows: [detlab-n-960]}
  losses: {title: Box losses in place of CIoU, baseline: yolo11n, rows: [shape-nwd, shape-nwd-printed]}
  distillation: {title: YOLO11n under a better teacher, baseline: yolo11n, rows: [mgd, feature, distilled, teacher]}
  equal-time: {title: A teacher or a longer training, baseline: yolo11n-long, rows: [distilled]}

exports: [yolo11n, yolo11s, yolo11n-p2, yolo-ds-n, yolo-dos, drone-n, detlab-n-960]

targets:
  cpu: {runtime: onnxruntime, precision: fp32}
