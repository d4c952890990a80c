"""The parts that reinforcement learners share."""
