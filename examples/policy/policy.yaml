# Grants what the pods in the folder above ask for.
apiVersion: podqos.io/v1alpha1
kind: Policy
namespaces:
  - match: [default]
    swap:
      max: 1Gi
    memory:
      maxLimit: 12Gi
# Stands in for real nodes where there is no cluster, or none that a pod can land on yet.
nodes:
  - name: general
    memory: 32Gi
    swap: 8Gi
    cpus: 8
