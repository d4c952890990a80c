# @package learner
hidden_sizes: [64, 64]
activation: tanh
layer_norm: false
conv_channels: [16]  # for grids only
privileged: []  # parts of a dictionary observation that only a critic sees
network: null  # module.Class: a flax module of your own, in place of the convolutions
network_params: {}  # its arguments
