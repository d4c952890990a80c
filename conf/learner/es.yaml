# @package _global_
defaults:
  - parts/network@learner
  - parts/evolution
  - _self_
  - /scheduler: fixed  # last, so that a replay can bring its own budget

generations: 200

learner:
  name: es
  kind: es
  evolver: openes  # or elite_es, cem, ga, or evosax with a learner.strategy
  candidates: 128  # the weights that the evolver tries in a step
  scout_fraction: 0.125  # the share of them that search far from the others
  hidden_sizes: [32, 32]
  normalize_observations: true
