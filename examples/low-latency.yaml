# Gets a CPU of its own that other pods and host daemons stay off.
apiVersion: v1
kind: Pod
metadata:
  name: low-latency
  annotations:
    podqos.io/exclusive-cpus: dedicated
spec:
  containers:
    - name: engine
      image: busybox:1.37
      command: [sleep, infinity]
      resources:
        limits: {cpu: 1, memory: 128Mi}
