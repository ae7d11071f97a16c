# Sets no resources, so it gets no swap and no reservation.
apiVersion: v1
kind: Pod
metadata:
  name: best-effort
spec:
  containers:
    - name: task
      image: busybox:1.37
      command: [sleep, infinity]
