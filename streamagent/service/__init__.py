"""The running service: decider, learner, metrics and supervision."""
