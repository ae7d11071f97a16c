# Mostly idle, so it asks for more swap than its share and shields only half of its request. Its cache opts out of swap.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wiki
  namespace: tools
spec:
  selector:
    matchLabels: {app: wiki}
  template:
    metadata:
      labels: {app: wiki}
      annotations:
        podqos.io/swap: 512Mi
        swap.podqos.io/cache: none
        memory-reservation.podqos.io/app: 50%
    spec:
      containers:
        - name: app
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 1Gi}
        - name: cache
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 128Mi}
