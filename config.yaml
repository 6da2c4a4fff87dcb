# A starting point for your own settings: streamagent run -c config.yaml
# The keys that are set have their default values. Remove a leading # to set another.
# docs/configuration.md lists every key.

# What a run looks like. Set it only if you start without a model.
task:
  # channels: [od600, temperature]
  # classes: [resistant, susceptible]
  # max_steps: 144

# Keys of `reward` and `policy` that are not set here are taken from the model.
reward:
  # delay_cost: 0.25      # the price of waiting for a whole run, in wrong answers

model:
  # initial: model.safetensors   # from `streamagent train`; the model to start with

learning:
  enabled: true           # false freezes the model
  device: auto            # a GPU if there is one; or cpu, cuda, cuda:1

policy:
  # mode: shadow          # decide and learn, but stop nothing; the default is live
  # max_early_loss: 0.05  # the most that any class may lose by early answers
  # control_fraction: 0.1 # the share of runs or plates that are never stopped

input:                    # instruments' own messages and files: see docs/input.md
  # interval_seconds: 600
  # folder: incoming      # exports and plate maps to watch: see docs/bench.md

output:                   # where to deliver results
  # folder: results       # a CSV file for each plate
  # webhook_env: LIMS_URL # a variable that holds a URL to post them to

kafka:
  # bootstrap_servers: 127.0.0.1:9092   # without it, the record is kept in state_dir

topics:
  prefix: streamagent     # streamagent.measurements, .labels, .decisions, .plates, ...

state_dir: ./state

http:                     # the live page, /metrics, /-/healthy, /-/ready
  host: 127.0.0.1
  port: 9464
