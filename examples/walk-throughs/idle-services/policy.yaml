# Each pod in the namespace tools may ask for up to 1Gi of swap. A larger ask is refused.
apiVersion: podqos.io/v1alpha1
kind: Policy
namespaces:
  - match: [tools]
    swap: {max: 1Gi}
    onViolation: deny
nodes:
  - name: general
    memory: 32Gi
    swap: 8Gi
    cpus: 8
