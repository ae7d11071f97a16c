# Mostly idle, so it asks for more swap than its share. Its cache opts out of swap.
apiVersion: v1
kind: Pod
metadata:
  name: idle-service
  annotations:
    podqos.io/swap: 512Mi
    podqos.io/memory-reservation: 50%
    swap.podqos.io/cache: none
spec:
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
      resources:
        requests: {cpu: 50m, memory: 100Mi}
        limits: {memory: 256Mi}
    - name: cache
      image: busybox:1.37
      command: [sleep, infinity]
      resources:
        requests: {cpu: 50m, memory: 64Mi}
