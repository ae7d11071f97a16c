{{- define "podqos.webhook.rules" }}
- {apiGroups: [""], resources: [nodes, limitranges], verbs: [list, watch]}
{{- if .Values.webhook.hostNetwork }}
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [hostnetwork-v2], verbs: [use]}
{{- end }}
{{- if include "podqos.managedTls" . }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "podqos.fullname" . }}]
  verbs: [get, patch]
{{- end }}
{{- end }}
{{- include "podqos.identity" (list . "webhook") }}
{{- if include "podqos.managedTls" . }}
{{- $rules := printf `- {apiGroups: [""], resources: [secrets], resourceNames: [%s], verbs: [get, update]}` (include "podqos.tlsSecret" .) }}
{{- include "podqos.role" (dict "root" . "component" "webhook" "namespace" .Release.Namespace "rules" $rules "account" (include "podqos.serviceAccountName" (list . "webhook"))) }}
{{- end }}
