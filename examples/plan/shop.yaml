# A web tier spread over zones, workers with a soft memory limit, an engine with CPUs of its own, and a log agent.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
      containers:
        - name: web
          image: busybox:1.37
          resources:
            requests: {cpu: 500m, memory: 768Mi}
            limits: {memory: 1Gi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 12
  maxReplicas: 60
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 10
  selector: {matchLabels: {app: worker}}
  template:
    metadata:
      labels: {app: worker}
      annotations: {podqos.io/memory-limit: 3Gi}
    spec:
      containers:
        - name: worker
          image: busybox:1.37
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            limits: {memory: 2Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: engine}
spec:
  replicas: 2
  selector: {matchLabels: {app: engine}}
  template:
    metadata:
      labels: {app: engine}
      annotations: {podqos.io/exclusive-cpus: dedicated}
    spec:
      containers:
        - name: engine
          image: busybox:1.37
          resources:
            limits: {cpu: 2, memory: 4Gi}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      containers:
        - name: logs
          image: busybox:1.37
          resources:
            requests: {cpu: 100m, memory: 128Mi}
