apiVersion: 1
providers:
  - name: streamagent
    type: file
    options:
      path: /etc/grafana/dashboards
