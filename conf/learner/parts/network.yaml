# @package learner
hidden_sizes: [64, 64]  # the dense layers
activation: tanh  # tanh, relu, elu or silu
layer_norm: false  # normalizes each dense layer before its activation
conv_channels: auto  # convolutions before those, chosen from each image's size; or a list of 3×3 layers
scale_pixels: true  # images are scaled by their bounds, in place of being normalized
privileged: []  # parts of a dictionary observation that only a critic sees
network: null  # module.Class: a flax module of your own, in place of the convolutions
network_params: {}  # that module's arguments
