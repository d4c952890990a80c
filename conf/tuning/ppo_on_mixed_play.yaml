# @package _global_
# On top of ppo_on_league.yaml, where good play is random. Entropy pulls that away from an
# equilibrium, and without it or a magnet, each policy would only answer the one before.
learner:
  entropy_weight: 0.08
  magnet: 0.4
  discount: 0.99  # not searched, since a lower one is another game
