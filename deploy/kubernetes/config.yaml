# Put in your own task and brokers. Running pods take later edits as they would a saved file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamagent
data:
  config.yaml: |
    task:
      channels: [od600, temperature]
      classes: [resistant, susceptible]
      max_steps: 144
    reward:
      delay_cost: 0.25
    kafka:
      bootstrap_servers: kafka:9092
    http:
      host: 0.0.0.0
    state_dir: /var/lib/streamagent
