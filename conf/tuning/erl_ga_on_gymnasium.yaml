# @package _global_
# Mutations change a network of bounded units less abruptly.
learner:
  activation: tanh
