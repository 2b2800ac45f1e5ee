# The one DAG of every study. Describe the study in params.yaml.
#
# `check` reads params.yaml and writes, for each later stage, one file in runs/inputs with exactly the settings, user
# files and code that the stage runs on. A stage reruns when its file changes, and not otherwise.
vars:
  # Written by detlab from the runs whose `weights` name another run.
  - starts_from: {}

stages:
  check:
    cmd: detlab stage check 2
    always_changed: true
    params:
      - params.yaml:
    outs: [runs/inputs]

  fetch:
    cmd: detlab stage fetch
    always_changed: true
    deps: [runs/inputs/fetch.json]
    outs:
      - data/fetched: {persist: true}

  curate:
    cmd: detlab stage curate
    deps: [runs/inputs/curate.json, data/fetched]
    outs: [data/curated]

  start:
    foreach: ${starts_from}
    do:
      cmd: detlab stage start '${key}'
      deps:
        - runs/inputs/start.json
        - ${item}
      outs:
        - runs/starts/${key}.json

  teacher:
    matrix:
      run: ${teachers}
    cmd: detlab stage teacher '${item.run}'
    deps:
      - runs/inputs/runs/${item.run}.json
      - runs/starts/${item.run}.json
      - data/curated/training.json
    outs:
      - runs/teachers/${item.run}

  train:
    matrix:
      run: ${runs}
      seed: ${seeds}
    cmd: detlab stage train '${item.run}' '${item.seed}'
    deps:
      - runs/inputs/runs/${item.run}.json
      - runs/starts/${item.run}-${item.seed}.json
      - data/curated/training.json
    outs:
      - runs/models/${item.run}-${item.seed}

  # Teachers label `data.unlabelled` for their students.
  label:
    cmd: detlab stage label
    deps: [runs/inputs/label.json, data/curated/record.npz, runs/teachers]
    outs:
      - runs/labels: {persist: true}

  # DVC cannot look up a student's teacher, so this writes each student the hash of its own.
  resolve:
    cmd: detlab stage resolve
    deps: [runs/inputs/resolve.json, runs/teachers, runs/labels]
    outs: [runs/lessons]

  distill:
    matrix:
      run: ${students}
      seed: ${seeds}
    cmd: detlab stage distill '${item.run}' '${item.seed}'
    deps:
      - runs/inputs/runs/${item.run}.json
      - runs/lessons/${item.run}.json
      - runs/starts/${item.run}-${item.seed}.json
      - data/curated/training.json
    outs:
      - runs/models/${item.run}-${item.seed}

  # The stages that persist keep each result under the hash of what made it, and add only what is missing.
  evaluate:
    cmd: detlab stage evaluate
    deps: [runs/inputs/evaluate.json, data/curated/record.npz, runs/teachers, runs/models]
    outs:
      - runs/scores: {persist: true}

  export:
    cmd: detlab stage export
    deps: [runs/inputs/export.json, data/curated/record.npz, runs/teachers, runs/models, runs/scores]
    outs:
      - runs/exports: {persist: true}

  benchmark:
    matrix:
      target: ${targets}
    cmd: detlab stage benchmark '${item.target}'
    always_changed: true
    deps:
      - runs/inputs/targets/${item.target}.json
      - runs/exports
    outs:
      - runs/benchmarks/${item.target}: {persist: true}

  report:
    cmd: detlab stage report
    deps:
      - runs/inputs/report.json
      - data/curated
      - runs/teachers
      - runs/lessons
      - runs/models
      - runs/scores
      - runs/exports
      - runs/benchmarks
    outs: [reports/index.html, reports/results.json, reports/tables, reports/figures, reports/plots]
    metrics: [reports/metrics.json]

  publish:
    cmd: detlab stage publish
    always_changed: true
    deps: [reports/results.json]

plots:
  - Training loss of the best run:
      x: epoch
      y:
        reports/plots/curves.csv: loss
  - Accuracy against latency:
      template: scatter
      x: p50_ms
      y:
        reports/plots/latency.csv: AP
  - reports/plots/runs: {x: epoch, y: loss}
