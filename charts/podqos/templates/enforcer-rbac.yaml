{{- define "podqos.enforcer.rules" }}
- {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- /* OpenShift admits host folders and the host's PID namespace only under this. Elsewhere it names nothing. */}}
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
{{- end }}
{{- include "podqos.identity" (list . "enforcer") }}
