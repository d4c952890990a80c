# @package _global_
defaults:
  - replay@learner
  - evolution
  - _self_
  - /scheduler: fixed  # last, so that a replay can bring its own budget

generations: 60

learner:
  kind: erl
  agent: td3  # td3, sac or dqn
  candidates: 16  # the weights that the evolver tries in a step
  updates: 200  # per step; or per_step, for one per environment step
  warmup_steps: 2  # the first steps, of evolution alone
  injection_interval: 2  # steps between injections of the agent's actor into the evolver
