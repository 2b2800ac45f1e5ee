# detlab's own detector for small objects, in Ultralytics' model format. docs/drone-n.md gives the reasons.

# Eight bins a side reach 448 pixels at stride 32, and halve the width of the box branch, which is expensive at stride 4.
reg_max: 8

# Bottleneck: width, shortcut, groups, kernels, and the hidden width as a share of the width.
backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [48, 3, 2]]
  - [-1, 1, Bottleneck, [48, true, 1, [3, 3], 1.0]]  # 2: stride 4
  - [-1, 1, Conv, [96, 3, 2]]
  - [-1, 2, Bottleneck, [96, true, 1, [3, 3], 1.0]]  # 4: stride 8
  - [-1, 1, Conv, [160, 3, 2]]
  - [-1, 3, Bottleneck, [160, true, 1, [3, 3], 0.6]]  # 6: stride 16
  - [-1, 1, Conv, [256, 3, 2]]
  - [-1, 1, Bottleneck, [256]]  # 8: stride 32

# Top-down only: a path back up would serve large objects.
head:
  - [-1, 1, Conv, [128, 1]]  # 9: stride 32
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 1, Conv, [128, 1]]
  - [-1, 1, Bottleneck, [128]]  # 13: stride 16
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 1, Conv, [96, 1]]
  - [-1, 1, Bottleneck, [96]]  # 17: stride 8
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [-1, 1, Conv, [48, 1]]  # 20: stride 4
  - [[20, 17, 13, 9], 1, Detect, [nc]]
