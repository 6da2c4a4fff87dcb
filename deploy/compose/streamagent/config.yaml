# Save a change here and the running service takes it. The task is the simulated instrument's.
task:
  channels: [od600, fluorescence, ph, oxygen, temperature]
  classes: [sterile, susceptible, intermediate, resistant]
  max_steps: 77

reward:
  delay_cost: 0.25

stream:
  retention_days: 0.1   # the simulated instrument makes several runs a second

kafka:
  bootstrap_servers: kafka:19092
