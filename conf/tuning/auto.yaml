# @package _global_
# The file <learner>_on_<suite> of this folder applies, by what the environment turns out to be.
# It changes only what the learner's preset has set.
