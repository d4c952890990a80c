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
  evolver: openes  # elite_es, cem, ga, or evosax with a strategy
  candidates: 128
  hidden_sizes: [32, 32]
  normalize_observations: true
