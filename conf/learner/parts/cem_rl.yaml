# @package _global_
defaults:
  - replay@learner
  - evolution
  - _self_
  - /scheduler: fixed  # last, so that a replay can bring its own budget

generations: 40

learner:
  kind: cem_rl
  agent: td3  # td3 or sac
  candidates: 8  # the weights that the evolver tries in a step; half are updated
  updates: 100  # per step and updated candidate; or per_step, for one per environment step
  warmup_steps: 2  # the first steps, of evolution alone
