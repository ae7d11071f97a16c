{{- if include "podqos.managedTls" . }}
# The webhook fills this in. It is made here so that the webhook need not create Secrets, and an uninstall removes it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "podqos.tlsSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "podqos.labels" (list . "webhook") | nindent 4 }}
type: Opaque
{{- end }}
