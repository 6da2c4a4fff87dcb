# Every decider, and the learner.
- targets: ["127.0.0.1:9464"]
