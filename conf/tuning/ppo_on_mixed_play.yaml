# @package _global_
# On top of ppo_on_league.yaml, where good play is random. Entropy pulls it away from an equilibrium,
# but with still less it goes in circles.
learner:
  entropy_weight: 0.12
