format: 1
name: kept
data:
  source: demo
  format:
  demo:
    seed: 0
    train: 64
    val: 8
    size: 64
  download:
    mirror:
    archives: {}
    test: false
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
train:
  epochs: 30
  image_size: 64
  crop:
  batch: 8
  micro_batch:
  nominal_batch: 8
  optimizer: muon
  lr: 0.02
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
      precision: auto
      compile:
      deterministic: false
      validate_every: 10
    weights:
    seed: 0
runs:
  plain:
    model: net.yaml
    plugin:
    options: {}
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
      precision: auto
      compile:
      deterministic: false
      validate_every: 10
    weights:
students:
  taught:
    model: net.yaml
    plugin:
    options: {}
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
      precision: auto
      compile:
      deterministic: false
      validate_every: 10
    weights:
    teacher: teacher
    distill:
      method: mgd
      alpha:
      maps:
      mask: 0.65
tables:
  distillation:
    title:
    baseline: plain
    rows:
    - taught
    against: {}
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
registry:
  name:
  max_latency_ms: {}
  max_size_mb:
  min_gain: 0.0
  max_small_drop: 1.0
  max_class_drop: 5.0
  auto_promote: false
  regression: 0.2
