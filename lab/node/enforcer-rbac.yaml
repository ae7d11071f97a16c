# All that the enforcer may do in the lab.
apiVersion: v1
kind: ServiceAccount
metadata: {name: lab-enforcer, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-enforcer}
rules:
- {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-enforcer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-enforcer}
subjects: [{kind: ServiceAccount, name: lab-enforcer, namespace: kube-system}]
