name: custom
factory: ???  # module.function, found from the working folder
params: {}  # its keyword arguments
