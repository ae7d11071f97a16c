{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "podqos.metadata" (list . "alerts") | fromYaml) (dict "labels" .Values.prometheusRule.additionalLabels) | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "FULLNAME" (include "podqos.fullname" .) | trim | nindent 2 }}
{{- end }}
