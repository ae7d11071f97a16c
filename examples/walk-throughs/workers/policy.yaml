# Soft limits of up to 12G in the namespace queues, only for pods that select the workers' nodes.
apiVersion: podqos.io/v1alpha1
kind: Policy
namespaces:
  - match: [queues]
    memory: {maxLimit: 12G}
    nodeSelector: {pool: workers}
nodes:
  - name: workers
    selector: {pool: workers}
    memory: 64Gi
    swap: 16Gi
    cpus: 16
