{{- define "podqos.restore.rules" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "podqos.name" (list . "policy") }}], verbs: [get, patch]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ include "podqos.name" (list . "enforcer") }}], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list, patch]}
- {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
{{- end }}
{{- if .Values.restoreOnUninstall.enabled }}
{{- $args := list "restore" "--configmap" (include "podqos.name" (list . "policy")) "--daemonset" (include "podqos.name" (list . "enforcer")) }}
{{- $args = concat $args (list "-n" .Release.Namespace "--timeout" (int .Values.restoreOnUninstall.timeoutSeconds | toString)) }}
{{ include "podqos.hook" (dict "root" . "component" "restore" "hook" "pre-delete" "args" $args "namespace" .Release.Namespace "rules" (include "podqos.restore.rules" .)) }}
{{- end }}
