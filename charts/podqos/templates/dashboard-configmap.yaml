{{- if .Values.grafanaDashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (include "podqos.metadata" (list . "dashboard") | fromYaml) (dict "labels" .Values.grafanaDashboard.labels) | toYaml | nindent 2 }}
data:
  podqos.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
