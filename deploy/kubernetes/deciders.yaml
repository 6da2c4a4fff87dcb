# Deciders keep their runs in Kafka. More replicas than topics.partitions would stand idle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamagent-decider
spec:
  replicas: 3
  selector:
    matchLabels: {app: streamagent, role: decider}
  template:
    metadata:
      labels: {app: streamagent, role: decider}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: decider
          image: streamagent:0.1.0
          args: [run, --role, decider, -c, /etc/streamagent/config.yaml]
          ports: [{name: http, containerPort: 9464}]
          startupProbe: {httpGet: {path: /-/healthy, port: http}, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /-/healthy, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /-/ready, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/streamagent, readOnly: true}
            - {name: state, mountPath: /var/lib/streamagent}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: streamagent}}
        - {name: tmp, emptyDir: {}}
        - {name: state, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: streamagent-decider
spec:
  clusterIP: None
  publishNotReadyAddresses: true # so that a pod in trouble is still scraped
  selector: {app: streamagent, role: decider}
  ports: [{name: http, port: 9464}]
