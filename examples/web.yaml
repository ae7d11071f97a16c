# Asks for nothing. Each container gets a share of the node's swap, and its request is reserved.
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
    - name: c1
      image: busybox:1.37
      command: [sleep, infinity]
      resources:
        requests: {memory: 512M}
    - name: c2
      image: busybox:1.37
      command: [sleep, infinity]
      resources:
        requests: {memory: 256M}
