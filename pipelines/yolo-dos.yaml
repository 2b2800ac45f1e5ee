# YOLO-DoS on VisDrone: every row of the paper's tables 1-8, and the controls that it lacks.
# Keep part of it with `detlab use yolo-dos --table NAME`; `detlab plan --estimate` gives the hours.
format: 1
name: yolo-dos

data:
  source: visdrone

train:
  epochs: 100
  image_size: 640
  batch: 16
  optimizer: sgd

seeds: [0, 1, 2]

teachers:
  yolo11s: {model: yolo11s}
  yolo11m: {model: yolo11m}
  yolo11l: {model: yolo11l}

runs:
  baseline: {model: yolo-dos-baseline}
  msnfca: {model: yolo-dos-baseline, msnfca: true}
  psienet: {model: yolo-dos-baseline, psienet: true}
  laed: {model: yolo-dos-baseline, laed: true}
  shape-nwd: {model: yolo-dos-baseline, loss: shape-nwd}
  msnfca-3: {model: yolo-dos-baseline, msnfca: true, msnfca_branches: 3}
  msnfca-5: {model: yolo-dos-baseline, msnfca: true, msnfca_branches: 5}
  dcam-sam: {model: yolo-dos-baseline, msnfca: true, dcam: sam}
  dcam-fam: {model: yolo-dos-baseline, msnfca: true, dcam: fam}
  dcam-cascade: {model: yolo-dos-baseline, msnfca: true, dcam: cascade}
  yolo11n-laed-8: {model: yolo11n, laed: true, laed_groups: 8}
  yolo11n-laed-16: {model: yolo11n, laed: true}
  yolo11n-laed-32: {model: yolo11n, laed: true, laed_groups: 32}
  msnfca-psienet: {model: yolo-dos-baseline, msnfca: true, psienet: true}
  msnfca-laed: {model: yolo-dos-baseline, msnfca: true, laed: true}
  dos: {model: yolo-dos}
  dos-ciou: {model: yolo-dos, loss: ciou}
  dos-inner-ciou: {model: yolo-dos, loss: inner-ciou}
  dos-shape-iou-dot: {model: yolo-dos, loss: shape-iou-dot}
  dos-nwd-printed: {model: yolo-dos, loss: shape-nwd-printed}
  dos-product: {model: yolo-dos, fusion: product}
  dos-sum: {model: yolo-dos, fusion: sum}
  dos-bottlenecks: {model: yolo-dos, msnfca_placement: bottlenecks}
  faster-rcnn: {model: faster-rcnn}
  retinanet: {model: retinanet}
  yolov5s: {model: yolov5s}
  yolov8n: {model: yolov8n}
  yolov8s: {model: yolov8s}
  yolo11n: {model: yolo11n}
  yolo11n-p2: {model: yolo11n-p2}
  drone-n-sgd: {model: drone-n}
  drone-n:
    model: drone-n
    train: {optimizer: muon, lr: 0.008, momentum: 0.9, nominal_batch: 16, warmup_epochs: 1, cls: 1.0}
  detlab-n-960:  # what `detlab init` chooses for small objects; its backbone is pretrained on ImageNet
    model: detlab-n
    train:
      image_size: 960
      optimizer: muon
      lr: 0.008
      momentum: 0.9
      nominal_batch: 16
      schedule: trapezoid
      warmup_epochs: 1
      cls: 1.0
      freeze: 3
      backbone_lr: 0.04

students:
  dos-mgd: {model: yolo-dos, teacher: yolo11m, distill: {method: mgd, alpha: 0.3, normalize: false}}
  dos-mgd-0_5: {model: yolo-dos, teacher: yolo11m, distill: {method: mgd, alpha: 0.5, normalize: false}}
  dos-mgd-s: {model: yolo-dos, teacher: yolo11s, distill: {method: mgd, alpha: 0.3, normalize: false}}
  dos-mgd-l: {model: yolo-dos, teacher: yolo11l, distill: {method: mgd, alpha: 0.3, normalize: false}}
  yolo11n-mgd: {model: yolo11n, teacher: yolo11m, distill: {method: mgd, alpha: 0.3, normalize: false}}
  yolo11n-feature: {model: yolo11n, teacher: yolo11m, distill: {method: feature, normalize: false}}

tables:
  modules:
    title: One module at a time (table 1)
    baseline: baseline
    rows: [msnfca, psienet, laed, shape-nwd]
  branches:
    title: Branches in MSNFE (table 2)
    baseline: msnfca
    rows: [msnfca-3, msnfca-5]
  dcam:
    title: Attention in DCAM (table 3)
    baseline: msnfca
    rows: [dcam-sam, dcam-fam, dcam-cascade]
  groups:
    title: Groups in LAED's class branch (table 4)
    baseline: yolo11n-laed-16
    rows: [yolo11n-laed-8, yolo11n-laed-32]
  combined:
    title: Modules together (table 5)
    baseline: baseline
    rows: [msnfca-psienet, msnfca-laed, dos-ciou, dos]
  losses:
    title: Box losses (table 6)
    baseline: dos-ciou
    rows: [dos-inner-ciou, dos-shape-iou-dot, dos, dos-nwd-printed]
  distillation:
    title: The weight of distillation (table 7)
    baseline: dos
    rows: [dos-mgd, dos-mgd-0_5]
  teachers:
    title: YOLO11s or YOLO11l as the teacher, in place of YOLO11m
    baseline: dos-mgd
    rows: [dos-mgd-s, dos-mgd-l]
  detectors:
    title: Other detectors (table 8)
    baseline: yolo11n
    rows: [faster-rcnn, retinanet, yolov5s, yolov8n, yolov8s, dos-mgd]
  controls:
    title: Is the gain the architecture's, or distillation's?
    baseline: yolo11n
    rows: [yolo11n-p2, yolo11n-feature, yolo11n-mgd, dos, dos-mgd]
    against: {dos-mgd: yolo11n-mgd}
  readings:
    title: Other readings of the paper
    baseline: dos
    rows: [dos-product, dos-sum, dos-bottlenecks]
  drone:
    title: detlab's own models, on the paper's recipe and on their own
    baseline: dos-mgd
    rows: [yolo11n, drone-n-sgd, drone-n, detlab-n-960]

exports: [dos-mgd, baseline, dos, yolo11n, yolo11n-mgd, drone-n, detlab-n-960]

targets:
  cpu: {runtime: onnxruntime, precision: fp32}
  t4: {runtime: tensorrt, precision: fp16, device: Tesla T4}

# The paper's own figures, for the audit. Each row is under the name of the run that repeats it.
paper:
  title: YOLO-DoS
  dataset: VisDrone2019-DET
  format: visdrone
  train_images: 6471
  val_images: 548
  classes: 10
  epochs: 100
  image_size: 640
  protocol: ultralytics
  notes:
    - The paper names no protocol. It builds on YOLO11 and writes mAP50:95, so the audit uses Ultralytics' protocol.
    - The paper does not say which split it scores. The audit takes it to be the validation split.
    - Its own table 8 puts stock YOLO11n (19.5 AP) above every undistilled YOLO-DoS (18.7 at best), so the gain may be distillation's alone. The table of controls tests that.
  tables:
    modules:
      title: Table 1, one module at a time
      baseline: baseline
      note: The paper's text does not show which column each tick is in, so each row is read as one switch, in column order. No row gives the baseline's AP, so the claims are the text's, that each module helps. LAED's row is larger than the baseline (7.95 M against the 7.23 M of the row that changes only the loss), though LAED removes parameters; it repeats the second row of table 5.
      rows:
        baseline: {label: YOLO11n with GhostNetV3}
        msnfca: {label: Ghost-MSNFCA, AP50: 28.9, AP: 16.5, parameters: 7.3, gflops: 11.5, claim: better}
        psienet: {label: DFC-PSIENet, AP50: 31.5, AP: 18.2, parameters: 8.1, gflops: 14.6, claim: better}
        laed: {label: LAED, AP50: 31.3, AP: 17.9, parameters: 7.95, gflops: 12.4, claim: better}
        shape-nwd: {label: Shape-NWD, AP50: 31.1, AP: 17.6, parameters: 7.23, gflops: 11.3, claim: better}
    branches:
      title: Table 2, branches in MSNFE
      baseline: msnfca
      note: Tables 1 and 2 disagree on the size of the model with four branches, 7.3 M there and 7.1 M here.
      rows:
        msnfca-3: {label: 3 branches, AP50: 27.7, AP: 14.4, parameters: 6.9}
        msnfca: {label: 4 branches, AP50: 28.9, AP: 16.5, parameters: 7.1}
        msnfca-5: {label: 5 branches, AP50: 28.3, AP: 15.5, parameters: 7.2}
    dcam:
      title: Table 3, attention in DCAM
      baseline: msnfca
      rows:
        dcam-sam: {label: SAM only, AP50: 26.9, AP: 14.1, parameters: 7.1}
        dcam-fam: {label: FAM only, AP50: 27.3, AP: 14.3, parameters: 7.2}
        dcam-cascade: {label: Cascade, AP50: 28.4, AP: 15.4, parameters: 7.2}
        msnfca: {label: Parallel, AP50: 28.9, AP: 16.5, parameters: 7.3}
    groups:
      title: Table 4, groups in the class branch
      baseline: yolo11n-laed-16
      note: These sizes fit stock YOLO11n and not the GhostNetV3 baseline, so the rows are run on stock YOLO11n. Fewer groups mean more parameters, yet the paper's 8 groups have fewer than its 16.
      rows:
        yolo11n-laed-8: {label: 8 groups, AP50: 31.7, AP: 17.8, parameters: 2.41, gflops: 5.9}
        yolo11n-laed-16: {label: 16 groups, AP50: 31.6, AP: 17.9, parameters: 2.47, gflops: 6.2}
        yolo11n-laed-32: {label: 32 groups, AP50: 31.3, AP: 17.5, parameters: 2.39, gflops: 5.7}
    combined:
      title: Table 5, modules together
      baseline: baseline
      note: Here too the ticks have no columns. The rows are read as Ghost-MSNFCA with DFC-PSIENet, then with LAED, then all three, then all four. The last two differ in GFLOPs, though a loss changes none.
      rows:
        baseline: {label: YOLO11n with GhostNetV3}
        msnfca-psienet: {label: Ghost-MSNFCA + DFC-PSIENet, AP50: 31.6, AP: 18.2, parameters: 8.1, gflops: 14.6, claim: better}
        msnfca-laed: {label: Ghost-MSNFCA + LAED, AP50: 31.3, AP: 17.9, parameters: 7.95, gflops: 12.4, claim: better}
        dos-ciou: {label: All three, AP50: 33.0, AP: 18.2, parameters: 8.06, gflops: 15.5, claim: better}
        dos: {label: All four, AP50: 33.1, AP: 18.7, parameters: 8.06, gflops: 14.9, claim: better}
    losses:
      title: Table 6, box losses
      baseline: dos-ciou
      note: The CIoU row should be the third row of table 5, but has 16.7 AP here and 18.2 there. Shape-NWD as printed is all but blind to position, so the paper's one row stands beside both the usual form and the printed one.
      rows:
        dos-ciou: {label: CIoU, AP50: 31.3, AP: 16.7}
        dos-inner-ciou: {label: Inner-CIoU, AP50: 31.5, AP: 17.7}
        dos-shape-iou-dot: {label: 0.7 Shape-IoU + 0.3 dot distance, AP50: 31.5, AP: 17.5}
        dos: {label: Shape-NWD, AP50: 33.1, AP: 18.7}
        dos-nwd-printed: {label: Shape-NWD as printed, AP50: 33.1, AP: 18.7}
    distillation:
      title: Table 7, the weight of distillation
      baseline: dos
      note: The undistilled row is taken from table 5. The two students differ in GFLOPs, though they are one network.
      rows:
        dos: {label: No distillation, AP50: 33.1, AP: 18.7, gflops: 14.9}
        dos-mgd: {label: α = 0.3, AP50: 36.2, AP: 21.6, gflops: 14.9}
        dos-mgd-0_5: {label: α = 0.5, AP50: 31.5, AP: 18.9, gflops: 14.5}
    teachers:
      title: Section 4.4, the teacher
      baseline: dos-mgd
      note: The paper chose YOLO11m over YOLO11s and YOLO11l, and gives no figures for those two.
      rows:
        dos-mgd-s: {label: YOLO11s, claim: worse}
        dos-mgd: {label: YOLO11m, AP50: 36.2, AP: 21.6}
        dos-mgd-l: {label: YOLO11l, claim: worse}
    detectors:
      title: Table 8, other detectors
      baseline: yolo11n
      note: The paper's "YOLOv8s" has YOLOv8n's size, so it stands beside both. Its YOLOv5s has the size of the anchor-based original, and ours is Ultralytics' anchor-free one. It gives no recipe for the other detectors, so ours all share its own.
      rows:
        faster-rcnn: {label: Faster R-CNN, AP50: 22.3, AP: 16.3, parameters: 41.39}
        retinanet: {label: RetinaNet, AP50: 24.1, AP: 16.9, parameters: 36.59}
        yolov5s: {label: YOLOv5s, AP50: 29.7, AP: 16.2, parameters: 7.04}
        yolov8s: {label: YOLOv8s, AP50: 29.0, AP: 16.6, parameters: 3.0}
        yolov8n: {label: YOLOv8s read as YOLOv8n, AP50: 29.0, AP: 16.6, parameters: 3.0}
        yolo11n: {label: YOLO11n, AP50: 33.5, AP: 19.5, parameters: 2.6}
        dos-mgd: {label: YOLO-DoS, AP50: 36.2, AP: 21.6, parameters: 8.06, gflops: 14.9}
