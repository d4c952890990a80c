# compose → train → report → publish. What to train is in params.yaml.
#
# Names never reach the shell bare: DVC expands a whole `${item}` into quoted arguments.
vars:
  - {replays: {}, confirm: {}, forks: {}}  # which params.yaml may leave out

stages:
  compose:
    desc: Check params.yaml and resolve each arm's config
    cmd: sh pipelines/run.sh compose
    always_changed: true  # only tracing and trying your code shows what data it reads
    deps: [conf, examples]
    params:
      - params.yaml:
    outs:
      - study/configs
      - study/arms.yaml
      - study/tracking.yaml

  # It reads study/tracking.yaml without depending on it, so tracker settings retrain nothing.
  train:
    desc: Train one arm with one seed, or reuse, continue or score what is there
    matrix:
      arm: ${arms}
      seed: ${seeds}
    cmd: sh pipelines/run.sh train ${item}
    deps: [pipelines/train.py, "study/configs/${item.arm}.yaml"]
    outs:
      - study/runs/${item.arm}/seed-${item.seed}

  # `replays` and `confirm` take another arm's hyperparameters in one way, and differ in their seeds.
  schedule:
    foreach: ${replays}
    do: &take
      desc: Write the configs of an arm that draws on another
      cmd: sh pipelines/run.sh schedule
      always_changed: true
      deps: ["study/runs/${item.of}", conf, examples]
      params:
        - params.yaml:
      outs:
        - study/schedules/${key}

  choose:
    foreach: ${confirm}
    do: *take

  inherit:
    foreach: ${forks}
    do: *take

  replay:
    desc: Train fresh members on the schedule that one seed of an arm found
    matrix:
      arm: ${replays}
      seed: ${seeds}
    cmd: sh pipelines/run.sh train ${item}
    deps: [pipelines/train.py, "study/schedules/${item.arm}/seed-${item.seed}.yaml"]
    outs:
      - study/runs/${item.arm}/seed-${item.seed}

  confirm:
    desc: Train fresh seeds on the best that an arm found
    matrix:
      arm: ${confirm}
    cmd: sh pipelines/run.sh train ${item}
    deps: [pipelines/train.py, "study/schedules/${item.arm}/chosen.yaml"]
    outs:
      - study/runs/${item.arm}

  fork:
    desc: Go on from the population with which one seed of an arm ended
    matrix:
      arm: ${forks}
      seed: ${seeds}
    cmd: sh pipelines/run.sh train ${item}
    deps: [pipelines/train.py, "study/schedules/${item.arm}/seed-${item.seed}.yaml"]
    outs:
      - study/runs/${item.arm}/seed-${item.seed}

  report:
    desc: Compare the arms
    cmd: sh pipelines/run.sh report
    deps: [pipelines/report.py, study/runs, study/arms.yaml]
    outs: [study/report]

  # The receipt stays on this machine, so a clone with empty trackers publishes again.
  publish:
    desc: Bring the trackers up to date with the runs and the report
    cmd: sh pipelines/run.sh publish
    deps: [study/runs, study/report, study/tracking.yaml]
    outs:
      - study/published.txt:
          cache: false

metrics:
  - study/report/scores.json

plots:
  - study/report/curves.csv:
      template: pipelines/curves.json
      title: Learning curves
      x: env_steps
      y: mean
