suite: custom
factory: ???  # module.function that returns your environment, from the working folder
params: {}  # its keyword arguments
