{{- define "podqos.enforcer.rules" }}
- {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- include "podqos.identity" (list . "enforcer") }}
