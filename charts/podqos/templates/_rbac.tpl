{{/*
A role and its binding. Takes root, component, account and rules; with namespace it is a Role there, otherwise a
ClusterRole. annotations is optional.
*/}}
{{- define "podqos.role" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $metadata := omit (include "podqos.metadata" (list .root .component) | fromYaml) "namespace" -}}
{{- $metadata = merge $metadata (pick . "namespace" "annotations") -}}
{{- if .root.Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{/* A component's ServiceAccount, and the ClusterRole that the template podqos.COMPONENT.rules describes. */}}
{{- define "podqos.identity" -}}
{{- $ := first . -}}
{{- $account := include "podqos.serviceAccountName" . -}}
{{- $own := (get $.Values (last .)).serviceAccount -}}
{{- if $own.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "podqos.labels" . | nindent 4 }}
  {{- with $own.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- include "podqos.role" (dict "root" $ "component" (last .) "account" $account "rules" (include (printf "podqos.%s.rules" (last .)) $)) }}
{{- end }}
