# Your own data: YOLO11n with and without a teacher, detlab's model for small objects, and exports.
# Start it with `detlab init LAB --study custom --data FOLDER`.
format: 1
name: custom

data:
  source: dataset  # a folder in VisDrone, COCO or YOLO layout

# Every model trains from scratch. On a small dataset, give each one `weights:` to start from.
train:
  epochs: 100
  image_size: 640
  batch: 16

seeds: [0, 1, 2]

teachers:
  teacher: {model: yolo11m}

runs:
  plain: {model: yolo11n}
  # Recommended where most objects are under 32 pixels at `image_size`; docs/drone-n.md has the evidence.
  # On a CPU, add `crop: 256` and `mosaic: 0` to its recipe.
  drone-n:
    model: drone-n
    train: {optimizer: muon, lr: 0.008, momentum: 0.9, nominal_batch: 16, warmup_epochs: 1, cls: 1.0}

students:
  distilled: {model: yolo11n, teacher: teacher, distill: {method: mgd, alpha: 5}}  # At the default, 0.3, it did little.

tables:
  distillation: {title: Does distillation help?, baseline: plain, rows: [distilled]}
  small-objects: {title: Do drone-n and its recipe help?, baseline: plain, rows: [drone-n]}

exports: [plain, distilled, drone-n]

targets:
  cpu: {runtime: onnxruntime, precision: fp32}
  t4: {runtime: tensorrt, precision: fp16, device: Tesla T4}
