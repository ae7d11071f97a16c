# What `kubectl get nodes,pods,pdb -A -o yaml` prints, cut down to what a plan reads.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-a
      labels: {kubernetes.io/hostname: node-a, node.kubernetes.io/instance-type: m6a.xlarge}
    status:
      capacity: {cpu: 4, memory: 16Gi, pods: 58}
      allocatable: {cpu: 3920m, memory: 14162Mi, pods: 58}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-b
      labels: {kubernetes.io/hostname: node-b, node.kubernetes.io/instance-type: m6a.xlarge}
    status:
      capacity: {cpu: 4, memory: 16Gi, pods: 58}
      allocatable: {cpu: 3920m, memory: 14162Mi, pods: 58}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-c
      labels: {kubernetes.io/hostname: node-c, node.kubernetes.io/instance-type: m6a.xlarge}
    status:
      capacity: {cpu: 4, memory: 16Gi, pods: 58}
      allocatable: {cpu: 3920m, memory: 14162Mi, pods: 58}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-d
      labels: {kubernetes.io/hostname: node-d, node.kubernetes.io/instance-type: m6a.xlarge}
    status:
      capacity: {cpu: 4, memory: 16Gi, pods: 58}
      allocatable: {cpu: 3920m, memory: 14162Mi, pods: 58}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: api-0
      labels: {app: api}
      ownerReferences: [{kind: StatefulSet, name: api, controller: true}]
    spec:
      nodeName: node-a
      containers: [{name: api, resources: {requests: {cpu: 2, memory: 1Gi}}}]
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: mailer-0
      labels: {app: mailer}
      ownerReferences: [{kind: StatefulSet, name: mailer, controller: true}]
    spec:
      nodeName: node-b
      containers: [{name: mailer, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: queue-0
      labels: {app: queue}
      ownerReferences: [{kind: StatefulSet, name: queue, controller: true}]
    spec:
      nodeName: node-c
      containers: [{name: queue, resources: {requests: {cpu: 1, memory: 1Gi}}}]
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: debug
      labels: {app: debug}
    spec:
      nodeName: node-d
      containers: [{name: debug, resources: {requests: {cpu: 100m, memory: 1Gi}}}]
    status: {phase: Running}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: queue}
    spec: {minAvailable: 1, selector: {matchLabels: {app: queue}}}
    status: {disruptionsAllowed: 0}
