suite: pettingzoo
name: ???  # such as connect_four_v3; it takes the keys of env=gymnasium too
params: {}  # the game's keyword arguments
cooperative: null  # whether the seats are one team; by default as their rewards show. Also for env=custom, as are the next two
hidden_information: null  # whether good play is random; by default only in the card games
global_state: false  # adds the part `state` to observations, for learner.privileged
