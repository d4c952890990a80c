# @package _global_
defaults:
  - replay@learner
  - evolution
  - _self_
  - /scheduler: fixed  # last, so that a replay can bring its own budget

generations: 60

learner:
  kind: erl
  agent: td3
  candidates: 16
  updates: 200  # per step; or per_step, for one per environment step
  warmup_steps: 2  # of evolution alone
  injection_interval: 2
