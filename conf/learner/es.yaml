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
  scout_fraction: auto  # 0.125 of them search far from the others; 0 for a stored run that had none
  hidden_sizes: [32, 32]
  normalize_observations: true
