# Asks for one whole core of two threads. It is Guaranteed, so a static kubelet pins it too.
apiVersion: v1
kind: Pod
metadata:
  name: engine
  namespace: trading
  annotations:
    podqos.io/exclusive-cpus: dedicated
spec:
  nodeSelector: {pool: low-latency}
  containers:
    - name: engine
      image: busybox:1.37
      command: [sleep, infinity]
      resources:
        limits: {cpu: 2, memory: 1Gi}
