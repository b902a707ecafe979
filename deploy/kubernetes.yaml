# Make the ConfigMap first: kubectl create configmap ratelimiter --from-file=rules.json
apiVersion: apps/v1
kind: Deployment
metadata: {name: ratelimiter}
spec:
  strategy: {type: Recreate}  # only one pod can have the state file
  selector: {matchLabels: {app: ratelimiter}}
  template:
    metadata: {labels: {app: ratelimiter}}
    spec:
      securityContext: {fsGroup: 65532}
      containers:
        - name: ratelimiter
          image: ratelimiter  # your build of the Dockerfile
          args: ["-f=/config/rules.json", "-p=:4000", "-probes=:4002", "-shutdown-delay=5s"]
          ports: [{name: http, containerPort: 4000}, {name: metrics, containerPort: 4002}]
          livenessProbe: {httpGet: {path: /healthz, port: 4002}}
          readinessProbe: {httpGet: {path: /readyz, port: 4002}, periodSeconds: 2}
          volumeMounts: [{name: rules, mountPath: /config}, {name: state, mountPath: /state}]
      volumes:
        - {name: rules, configMap: {name: ratelimiter}}
        - {name: state, persistentVolumeClaim: {claimName: ratelimiter}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: ratelimiter}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: ratelimiter}
spec:
  selector: {app: ratelimiter}
  ports: [{name: http, port: 4000, targetPort: 4000}]
