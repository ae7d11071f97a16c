apiVersion: podqos.io/v1alpha1
kind: Policy
enforcement: all
exclude: [kube-system, monitoring-*]
sandboxes: [kata*]
defaults:
  swap: {mode: limited, formula: kubelet, max: 1Gi}
  memory: {reservation: 80%, maxLimit: 2Gi}
  cpu: {pin: hinted}
  onViolation: deny
namespaces:
  - match: [batch-*]
    swap: {max: unlimited}
    memory: {maxLimit: 12Gi}
    nodeSelector: {pool: batch}
nodes:
  - name: batch
    selector: {pool: batch}
    memory: 64Gi
    swap: 16Gi
    cpus: 16
    threadsPerCore: 2
    enforcement: admitted
    protection: min
    hostFence: reserved
    reservedCpus: 0-1
