# @package _global_
# On top of ppo_on_league.yaml.
generations: 150
