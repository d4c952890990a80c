suite: jaxmarl
name: ???
params: {}  # the keyword arguments of jaxmarl.make
cooperative: true  # whether the agents are one team, or each plays for itself
global_state: false  # adds the part `state` to observations, for learner.privileged
