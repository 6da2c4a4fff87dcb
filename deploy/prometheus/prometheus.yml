global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each service, that is, for each topics.prefix: the rules add up a job's processes.
  - job_name: streamagent
    file_sd_configs:
      - files: [targets.yml]
