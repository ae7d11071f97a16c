{{/*
A Job that runs podqos once, with an account and a Role that last only as long. Takes root, component, hook, args, and
the Role's namespace and rules. A failed one stays, for its log.
*/}}
{{- define "podqos.hook" -}}
{{- $id := list .root .component -}}
{{- $annotations := dict "helm.sh/hook" .hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podqos.metadata" $id | nindent 2 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
{{- include "podqos.role" (dict "root" .root "component" .component "namespace" .namespace "rules" .rules "account" (include "podqos.name" $id) "annotations" $annotations) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "podqos.metadata" $id | nindent 2 }}
  annotations: {{- merge (dict "helm.sh/hook-weight" "1") $annotations | toYaml | nindent 4 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "podqos.labels" $id | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "podqos.name" $id }}
      {{- include "podqos.placement" (list .root "webhook") | nindent 6 }}
      containers:
        - name: {{ .component }}
          args: {{ toJson .args }}
          {{- include "podqos.container" (list .root "webhook") | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
