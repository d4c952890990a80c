# @package learner
hidden_sizes: [64, 64]
activation: tanh
layer_norm: false
conv_channels: [16]  # for grids only
privileged: []  # parts of a dictionary observation that only a critic sees
