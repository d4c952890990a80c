# @package _global_
# For rivals. A league's games are its scoring, and its archive is the history that it keeps.
fitness: rating
scoring_share: null
champion:
  finalists: 4
  history: false
eval:
  every: 0
  episodes: 1000
