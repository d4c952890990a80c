suite: gymnax
name: Breakout-MinAtar
