# @package _global_
# On top of league.yaml. A simulator's games are dear, and a tournament's grow as the square.
league:
  archive: 6
  games: 16
champion:
  finalists: 2
