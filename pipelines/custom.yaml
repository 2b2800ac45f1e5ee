# Your own data: a teacher, a student with and without MGD, and exports.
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

students:
  distilled: {model: yolo11n, teacher: teacher, distill: {method: mgd}}

tables:
  distillation: {title: Does distillation help?, baseline: plain, rows: [distilled]}

exports: [plain, distilled]

targets:
  cpu: {runtime: onnxruntime, precision: fp32}
  t4: {runtime: tensorrt, precision: fp16, device: Tesla T4}
