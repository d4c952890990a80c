# @package _global_
population: 4  # few, because physics is slow on a CPU
