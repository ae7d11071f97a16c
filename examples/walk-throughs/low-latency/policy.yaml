# On these nodes host daemons stay on CPUs 0 and 1, which no container gets to itself.
apiVersion: podqos.io/v1alpha1
kind: Policy
nodes:
  - name: low-latency
    selector: {pool: low-latency}
    memory: 32Gi
    cpus: 8
    threadsPerCore: 2
    reservedCpus: 0-1
    hostFence: reserved
