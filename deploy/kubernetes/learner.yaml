# There is one learner, and a StatefulSet never runs two during an update.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamagent-learner
spec:
  replicas: 1
  serviceName: streamagent-learner
  selector:
    matchLabels: {app: streamagent, role: learner}
  template:
    metadata:
      labels: {app: streamagent, role: learner}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: learner
          image: streamagent:0.1.0
          args: [run, --role, learner, -c, /etc/streamagent/config.yaml]
          ports: [{name: http, containerPort: 9464}]
          startupProbe: {httpGet: {path: /-/healthy, port: http}, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /-/healthy, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /-/ready, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            # limits: {nvidia.com/gpu: 1}   # with the CUDA image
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
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: streamagent-learner
spec:
  clusterIP: None
  publishNotReadyAddresses: true # so that a pod in trouble is still scraped
  selector: {app: streamagent, role: learner}
  ports: [{name: http, port: 9464}]
