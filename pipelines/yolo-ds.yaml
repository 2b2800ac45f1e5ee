# YOLO-DS on COCO: every row of the paper's tables 1-5, 7 and 8.
# Keep part of it with `detlab use yolo-ds --table NAME`; `detlab plan --estimate` gives the hours.
format: 1
name: yolo-ds

data:
  source: coco

# Ultralytics' recipe for COCO from scratch: its default settings, for 500 epochs.
train:
  epochs: 500
  image_size: 640
  batch: 16
  nominal_batch: 64
  optimizer: sgd
  lr: 0.01
  final_lr: 0.01
  momentum: 0.937
  weight_decay: 0.0005
  warmup_epochs: 3
  close_mosaic: 10

seeds: [0, 1, 2]

teachers: {}

runs:
  yolov8n: {model: yolov8n}
  yolov8s: {model: yolov8s}
  yolov8m: {model: yolov8m}
  yolov8l: {model: yolov8l}
  yolov8x: {model: yolov8x}
  yolov9t: {model: yolov9t}
  yolov9s: {model: yolov9s}
  yolov9m: {model: yolov9m}
  yolov9c: {model: yolov9c}
  yolov9e: {model: yolov9e}
  yolov10n: {model: yolov10n}
  yolov10s: {model: yolov10s}
  yolov10m: {model: yolov10m}
  yolov10l: {model: yolov10l}
  yolov10x: {model: yolov10x}
  yolo11n: {model: yolo11n}
  yolo11s: {model: yolo11s}
  yolo11m: {model: yolo11m}
  yolo11l: {model: yolo11l}
  yolo11x: {model: yolo11x}
  ds-n: {model: yolo-ds-n}
  ds-s: {model: yolo-ds-s}
  ds-m: {model: yolo-ds-m}
  ds-l: {model: yolo-ds-l}
  ds-x: {model: yolo-ds-x}
  groups-2: {model: yolov8l, msg: true, msg_groups: 2, msg_alpha: 1, msg_beta: 0}
  groups-3: {model: yolov8l, msg: true, msg_groups: 3, msg_alpha: 1, msg_beta: 0}
  groups-4: {model: yolov8l, msg: true, msg_groups: 4, msg_alpha: 1, msg_beta: 0}
  groups-paths: {model: yolov8l, msg: true, msg_groups: paths, msg_alpha: 1, msg_beta: 0}
  alpha-0_9: {model: yolov8l, msg: true, msg_alpha: 0.9}
  alpha-2_9: {model: yolov8l, msg: true, msg_alpha: 2.9}
  alpha-3_9: {model: yolov8l, msg: true, msg_alpha: 3.9}
  alpha-4_9: {model: yolov8l, msg: true, msg_alpha: 4.9}
  dsg: {model: yolov8l, dsg: true}
  dsg-mean: {model: yolov8l, dsg: true, dsg_operator: mean}
  dsg-max: {model: yolov8l, dsg: true, dsg_operator: max}
  msg: {model: yolov8l, msg: true}
  msg-mean: {model: yolov8l, msg: true, msg_operator: mean}
  msg-max: {model: yolov8l, msg: true, msg_operator: max}

students: {}

tables:
  groups:
    title: MSG's groups, at α = 1 and β = 0 (table 1)
    baseline: yolov8l
    rows: [groups-2, groups-3, groups-4, groups-paths]
  temperature:
    title: MSG's α, at β = 0.1 (table 2)
    baseline: yolov8l
    rows: [alpha-0_9, msg, alpha-2_9, alpha-3_9, alpha-4_9]
  dsg-operators:
    title: The statistic that DSG reads (table 3)
    baseline: yolov8l
    rows: [dsg-mean, dsg-max, dsg]
  msg-operators:
    title: The statistic that MSG reads (table 4)
    baseline: yolov8l
    rows: [msg-mean, msg-max, msg]
  modules:
    title: DSG and MSG (table 5)
    baseline: yolov8l
    rows: [dsg, msg, ds-l]
  scales:
    title: YOLO-DS against YOLOv8 at each scale (table 7)
    baseline: yolov8n
    rows: [ds-n, ds-s, ds-m, ds-l, ds-x]
    against: {ds-s: yolov8s, ds-m: yolov8m, ds-l: yolov8l, ds-x: yolov8x}
  detectors:
    title: Other detectors against YOLOv8 at each scale (table 8)
    baseline: yolov8n
    rows:
      - yolov9t
      - yolov10n
      - yolo11n
      - ds-n
      - yolov9s
      - yolov10s
      - yolo11s
      - ds-s
      - yolov9m
      - yolov10m
      - yolo11m
      - ds-m
      - yolov9c
      - yolov10l
      - yolo11l
      - ds-l
      - yolov9e
      - yolov10x
      - yolo11x
      - ds-x
    against:
      yolov9s: yolov8s
      yolov10s: yolov8s
      yolo11s: yolov8s
      ds-s: yolov8s
      yolov9m: yolov8m
      yolov10m: yolov8m
      yolo11m: yolov8m
      ds-m: yolov8m
      yolov9c: yolov8l
      yolov10l: yolov8l
      yolo11l: yolov8l
      ds-l: yolov8l
      yolov9e: yolov8x
      yolov10x: yolov8x
      yolo11x: yolov8x
      ds-x: yolov8x

# Tables 7 and 8 give a latency for each of these.
exports:
  - yolov8n
  - yolov8s
  - yolov8m
  - yolov8l
  - yolov8x
  - yolov9t
  - yolov9s
  - yolov9m
  - yolov9c
  - yolov9e
  - yolov10n
  - yolov10s
  - yolov10m
  - yolov10l
  - yolov10x
  - yolo11n
  - yolo11s
  - yolo11m
  - yolo11l
  - yolo11x
  - ds-n
  - ds-s
  - ds-m
  - ds-l
  - ds-x

targets:
  cpu: {runtime: onnxruntime, precision: fp32}
  t4: {runtime: tensorrt, precision: fp16, device: Tesla T4}

# The paper's own figures, for the audit. Each row is under the name of the run that repeats it.
paper:
  title: YOLO-DS
  dataset: COCO 2017
  format: coco
  train_images: 118287
  val_images: 5000
  classes: 80
  epochs: 500
  image_size: 640
  protocol: coco
  notes:
    - The paper trains "until convergence" with the recommended settings. The audit takes that to be Ultralytics' 500 epochs.
    - Its latencies for YOLOv8 are the ones that Ultralytics publishes, which time the network alone, without NMS. Ours in the audit are also the network alone, on a T4 in TensorRT FP16.
    - Tables 1 to 5 name no scale. Their baseline has the AP and size of YOLOv8l, so they are run on it.
  tables:
    groups:
      title: Table 1, MSG's groups
      baseline: yolov8l
      note: The paper does not say how paths fall into groups. Ours are consecutive by depth, and as even as possible.
      rows:
        yolov8l: {label: Baseline, AP: 52.9, parameters: 43.7, gflops: 165.2}
        groups-2: {label: 2 groups, AP: 52.9, parameters: 43.8, gflops: 165.8}
        groups-3: {label: 3 groups, AP: 53.3, parameters: 43.8, gflops: 165.8}
        groups-4: {label: 4 groups, AP: 53.1, parameters: 43.8, gflops: 165.8}
        groups-paths: {label: FullPath, AP: 53.0, parameters: 43.8, gflops: 165.8}
    temperature:
      title: Table 2, MSG's α
      baseline: yolov8l
      rows:
        yolov8l: {label: Baseline, AP: 52.9, parameters: 43.7, gflops: 165.2}
        alpha-0_9: {label: α = 0.9, AP: 53.2, parameters: 43.8, gflops: 165.8}
        msg: {label: α = 1.9, AP: 53.6, parameters: 43.8, gflops: 165.8}
        alpha-2_9: {label: α = 2.9, AP: 53.3, parameters: 43.8, gflops: 165.8}
        alpha-3_9: {label: α = 3.9, AP: 53.0, parameters: 43.8, gflops: 165.8}
        alpha-4_9: {label: α = 4.9, AP: 53.1, parameters: 43.8, gflops: 165.8}
    dsg-operators:
      title: Table 3, the statistic that DSG reads
      baseline: yolov8l
      note: The paper prints the mean's gain as 0.3 where its figures give 0.2, and its text gives the DSO's as 0.5 where they give 0.6.
      rows:
        yolov8l: {label: Baseline, AP: 52.9, parameters: 43.7, gflops: 165.2}
        dsg-mean: {label: Mean, AP: 53.1, parameters: 49.8, gflops: 170.1}
        dsg-max: {label: Max, AP: 52.7, parameters: 49.8, gflops: 170.1}
        dsg: {label: DSO, AP: 53.5, parameters: 49.8, gflops: 170.1}
    msg-operators:
      title: Table 4, the statistic that MSG reads
      baseline: yolov8l
      rows:
        yolov8l: {label: Baseline, AP: 52.9, parameters: 43.7, gflops: 165.2}
        msg-mean: {label: Mean, AP: 53.5, parameters: 43.8, gflops: 165.8}
        msg-max: {label: Max, AP: 52.9, parameters: 43.8, gflops: 165.8}
        msg: {label: DSO, AP: 53.6, parameters: 43.8, gflops: 165.8}
    modules:
      title: Table 5, DSG and MSG
      baseline: yolov8l
      note: The baseline has 165.7 GFLOPs here, and 165.2 in every other table.
      rows:
        yolov8l: {label: Baseline, AP: 52.9, parameters: 43.7, gflops: 165.7}
        dsg: {label: DSG, AP: 53.5, parameters: 49.8, gflops: 170.1}
        msg: {label: MSG, AP: 53.6, parameters: 43.8, gflops: 165.8}
        ds-l: {label: DSG + MSG, AP: 54.1, parameters: 49.8, gflops: 170.1}
    scales:
      title: Table 7, each scale
      baseline: yolov8n
      rows:
        yolov8n: {label: YOLOv8 N, AP: 37.3, parameters: 3.2, gflops: 8.7, latency_ms: 1.47}
        ds-n: {label: YOLO-DS N, AP: 38.7, parameters: 3.5, gflops: 9.1, latency_ms: 1.51}
        yolov8s: {label: YOLOv8 S, AP: 44.9, parameters: 11.2, gflops: 28.6, latency_ms: 2.66, against: yolov8s}
        ds-s: {label: YOLO-DS S, AP: 46.6, parameters: 12.8, gflops: 30.0, latency_ms: 2.77, against: yolov8s}
        yolov8m: {label: YOLOv8 M, AP: 50.2, parameters: 25.9, gflops: 78.9, latency_ms: 5.86, against: yolov8m}
        ds-m: {label: YOLO-DS M, AP: 51.6, parameters: 29.6, gflops: 82.0, latency_ms: 6.09, against: yolov8m}
        yolov8l: {label: YOLOv8 L, AP: 52.9, parameters: 43.7, gflops: 165.2, latency_ms: 9.06, against: yolov8l}
        ds-l: {label: YOLO-DS L, AP: 54.1, parameters: 49.8, gflops: 170.1, latency_ms: 9.31, against: yolov8l}
        yolov8x: {label: YOLOv8 X, AP: 53.9, parameters: 68.2, gflops: 257.8, latency_ms: 14.37, against: yolov8x}
        ds-x: {label: YOLO-DS X, AP: 55.0, parameters: 77.8, gflops: 265.5, latency_ms: 14.99, against: yolov8x}
    detectors:
      title: Table 8, other detectors
      baseline: yolov8n
      note: YOLOv9 has no scales N, L and X, so its t, c and e stand in for them. Ours all share one recipe, which is not the one that YOLOv9, YOLOv10 or YOLO11 was published with.
      rows:
        yolov8n: {label: YOLOv8 N, AP: 37.3, latency_ms: 1.47}
        yolov9t: {label: YOLOv9 N, AP: 38.3, latency_ms: 2.30}
        yolov10n: {label: YOLOv10 N, AP: 38.5, latency_ms: 1.56}
        yolo11n: {label: YOLO11 N, AP: 39.5, latency_ms: 1.50}
        ds-n: {label: YOLO-DS N, AP: 38.7, latency_ms: 1.51}
        yolov8s: {label: YOLOv8 S, AP: 44.9, latency_ms: 2.66, against: yolov8s}
        yolov9s: {label: YOLOv9 S, AP: 46.8, latency_ms: 3.54, against: yolov8s}
        yolov10s: {label: YOLOv10 S, AP: 46.3, latency_ms: 2.66, against: yolov8s}
        yolo11s: {label: YOLO11 S, AP: 47.0, latency_ms: 2.50, against: yolov8s}
        ds-s: {label: YOLO-DS S, AP: 46.6, latency_ms: 2.77, against: yolov8s}
        yolov8m: {label: YOLOv8 M, AP: 50.2, latency_ms: 5.86, against: yolov8m}
        yolov9m: {label: YOLOv9 M, AP: 51.4, latency_ms: 6.43, against: yolov8m}
        yolov10m: {label: YOLOv10 M, AP: 51.1, latency_ms: 5.48, against: yolov8m}
        yolo11m: {label: YOLO11 M, AP: 51.5, latency_ms: 4.70, against: yolov8m}
        ds-m: {label: YOLO-DS M, AP: 51.6, latency_ms: 6.09, against: yolov8m}
        yolov8l: {label: YOLOv8 L, AP: 52.9, latency_ms: 9.06, against: yolov8l}
        yolov9c: {label: YOLOv9 L, AP: 53.0, latency_ms: 7.16, against: yolov8l}
        yolov10l: {label: YOLOv10 L, AP: 53.2, latency_ms: 8.33, against: yolov8l}
        yolo11l: {label: YOLO11 L, AP: 53.4, latency_ms: 6.20, against: yolov8l}
        ds-l: {label: YOLO-DS L, AP: 54.1, latency_ms: 9.31, against: yolov8l}
        yolov8x: {label: YOLOv8 X, AP: 53.9, latency_ms: 14.37, against: yolov8x}
        yolov9e: {label: YOLOv9 X, AP: 55.6, latency_ms: 16.77, against: yolov8x}
        yolov10x: {label: YOLOv10 X, AP: 54.4, latency_ms: 12.20, against: yolov8x}
        yolo11x: {label: YOLO11 X, AP: 54.7, latency_ms: 11.30, against: yolov8x}
        ds-x: {label: YOLO-DS X, AP: 55.0, latency_ms: 14.99, against: yolov8x}
