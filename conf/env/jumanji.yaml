suite: jumanji
name: ???
params: {}  # the keyword arguments of the environment's class
