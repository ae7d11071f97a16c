# Idles at 200M and may burst to the policy's ceiling. The scheduler still counts 200M.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: queue-worker
spec:
  selector:
    matchLabels: {app: queue-worker}
  template:
    metadata:
      labels: {app: queue-worker}
      annotations:
        podqos.io/memory-limit: soft
    spec:
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 200M}
            limits: {memory: 200M}
