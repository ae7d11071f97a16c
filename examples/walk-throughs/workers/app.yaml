# Each worker idles at 200M and may burst to the policy's ceiling.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  namespace: queues
spec:
  replicas: 10
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
      annotations:
        podqos.io/memory-limit: soft
    spec:
      nodeSelector: {pool: workers}
      tolerations:
        - {key: pool, value: workers, effect: NoSchedule}
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 200M}
            limits: {memory: 200M}
