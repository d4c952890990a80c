"""The work of a study's DVC stages, of `evosweep study`, and of `evosweep init`.

project    where a project keeps what, and making a new one
params     `params.yaml`, read as arms and the runs that they ask for
configs    the stages that resolve each arm's config
inputs     what they write for the stages that train, by which DVC decides to start those
store      runs in training and kept checkpoints, beside DVC's outputs
plan       the least work that gives a trial its run
training   the stages that do that work, and `evosweep study run`
results    the stages `report` and `publish`
"""
