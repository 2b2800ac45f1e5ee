format: 1
name: kept
data:
  source: demo
  format:
  download:
    mirror:
    archives: {}
    test: false
  label_field:
  extra_columns:
  class_map: {}
  merge: {}
  unlabelled: []
  demo:
    seed: 0
    train: 64
    val: 8
    size: 64
  keep_copy: false
  subset:
    images:
    val_images:
    classes: []
    seed: 0
  split:
    share: 0.2
    seed: 0
  flight:
  skip_broken: false
  allow_leaks: false
  keep_resaved_copies: false
train:
  epochs: 30
  image_size: 64
  crop:
  batch: 8
  micro_batch:
  nominal_batch: 8
  optimizer: muon
  lr: 0.02
  backbone_lr: 1.0
  freeze: []
  final_lr: 0.01
  schedule: linear
  momentum: 0.937
  weight_decay: 0.0005
  warmup_epochs: 1.0
  warmup_momentum: 0.8
  warmup_bias_lr: 0.1
  box: 7.5
  cls: 0.5
  dfl: 1.5
  mosaic: 1.0
  close_mosaic: 10
  mixup: 0.0
  scale: 0.5
  translate: 0.1
  flip: 0.5
  flip_vertical: 0.0
  hue: 0.015
  saturation: 0.7
  brightness: 0.4
  augmentations: {}
  precision: auto
  compile:
  deterministic: false
  validate_every: 10
evaluate:
  protocol:
  confidence: 0.001
  iou: 0.7
  max_detections: 500
  slice:
  slice_overlap: 0.2
  test: []
seeds:
- 0
teachers:
  teacher:
    model: net.yaml
    plugin:
    options: {}
    backbone:
    pretrained: true
    dsg: true
    dsg_operator: dso
    msg: true
    msg_operator: dso
    msg_groups: 3
    msg_alpha: 1.9
    msg_beta: 0.1
    msg_rescale: true
    gate_damping: true
    msnfca:
    msnfca_branches: 4
    msnfca_placement: maps
    dcam: parallel
    psienet:
    fusion: gated
    levels:
    - 4
    - 16
    - 32
    laed:
    laed_groups: 16
    loss:
    nwd_constant:
    inner_ratio: 0.7
    train:
      epochs: 30
      image_size: 64
      crop:
      batch: 8
      micro_batch:
      nominal_batch: 8
      optimizer: muon
      lr: 0.02
      backbone_lr: 1.0
      freeze: []
      final_lr: 0.01
      schedule: linear
      momentum: 0.937
      weight_decay: 0.0005
      warmup_epochs: 1.0
      warmup_momentum: 0.8
      warmup_bias_lr: 0.1
      box: 7.5
      cls: 0.5
      dfl: 1.5
      mosaic: 1.0
      close_mosaic: 10
      mixup: 0.0
      scale: 0.5
      translate: 0.1
      flip: 0.5
      flip_vertical: 0.0
      hue: 0.015
      saturation: 0.7
      brightness: 0.4
      augmentations: {}
      precision: auto
      compile:
      deterministic: false
      validate_every: 10
    weights:
    follow_data: true
    seed: 0
runs:
  plain:
    model: net.yaml
    plugin:
    options: {}
    backbone:
    pretrained: true
    dsg:
    dsg_operator: dso
    msg:
    msg_operator: dso
    msg_groups: 3
    msg_alpha: 1.9
    msg_beta: 0.1
    msg_rescale: true
    gate_damping: true
    msnfca:
    msnfca_branches: 4
    msnfca_placement: maps
    dcam: parallel
    psienet:
    fusion: gated
    levels:
    - 4
    - 16
    - 32
    laed:
    laed_groups: 16
    loss: shape-nwd
    nwd_constant:
    inner_ratio: 0.7
    train:
      epochs: 30
      image_size: 64
      crop:
      batch: 8
      micro_batch:
      nominal_batch: 8
      optimizer: muon
      lr: 0.02
      backbone_lr: 1.0
      freeze: []
      final_lr: 0.01
      schedule: linear
      momentum: 0.937
      weight_decay: 0.0005
      warmup_epochs: 1.0
      warmup_momentum: 0.8
      warmup_bias_lr: 0.1
      box: 7.5
      cls: 0.5
      dfl: 1.5
      mosaic: 1.0
      close_mosaic: 10
      mixup: 0.0
      scale: 0.5
      translate: 0.1
      flip: 0.5
      flip_vertical: 0.0
      hue: 0.015
      saturation: 0.7
      brightness: 0.4
      augmentations: {}
      precision: auto
      compile:
      deterministic: false
      validate_every: 10
    weights:
    follow_data: true
students:
  taught:
    model: net.yaml
    plugin:
    options: {}
    backbone:
    pretrained: true
    dsg:
    dsg_operator: dso
    msg:
    msg_operator: dso
    msg_groups: 3
    msg_alpha: 1.9
    msg_beta: 0.1
    msg_rescale: true
    gate_damping: true
    msnfca:
    msnfca_branches: 4
    msnfca_placement: maps
    dcam: parallel
    psienet:
    fusion: gated
    levels:
    - 4
    - 16
    - 32
    laed:
    laed_groups: 16
    loss:
    nwd_constant:
    inner_ratio: 0.7
    train:
      epochs: 30
      image_size: 64
      crop:
      batch: 8
      micro_batch:
      nominal_batch: 8
      optimizer: muon
      lr: 0.02
      backbone_lr: 1.0
      freeze: []
      final_lr: 0.01
      schedule: linear
      momentum: 0.937
      weight_decay: 0.0005
      warmup_epochs: 1.0
      warmup_momentum: 0.8
      warmup_bias_lr: 0.1
      box: 7.5
      cls: 0.5
      dfl: 1.5
      mosaic: 1.0
      close_mosaic: 10
      mixup: 0.0
      scale: 0.5
      translate: 0.1
      flip: 0.5
      flip_vertical: 0.0
      hue: 0.015
      saturation: 0.7
      brightness: 0.4
      augmentations: {}
      precision: auto
      compile:
      deterministic: false
      validate_every: 10
    weights:
    follow_data: true
    teacher: teacher
    distill:
      method:
      - channelwise
      - head
      alpha:
      maps:
      normalize: true
      mask: 0.65
      teacher_size:
      unlabelled: true
tables:
  distillation:
    title:
    baseline: plain
    rows:
    - taught
    against: {}
    labels: {}
paper:
exports:
- plain
targets:
  cpu:
    runtime: onnxruntime
    precision: fp32
    device:
    input:
    max_batch: 1
    nms: false
    tolerance:
    calibration_images: 300
    timing:
      batches: []
      runs: 100
      warmup: 10
      pause_ms:
      threads:
      confidence: 0.25
    runs: {}
operating_point:
  min_precision:
  min_recall:
search:
  models: []
  image_sizes: []
  precisions: []
  train:
  epochs:
registry:
  name:
  max_latency_ms: {}
  latency_figure: end_to_end_p95
  max_size_mb:
  min_ap: 1.0
  min_gain: 0.0
  max_small_drop: 1.0
  max_class_drop: 5.0
  first_champion:
  auto_promote: false
  regression: 0.2
