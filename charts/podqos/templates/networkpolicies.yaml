{{- if .Values.networkPolicy.enabled }}
{{- $webhook := dict "port" "https" "from" .Values.networkPolicy.webhookFrom }}
{{- $enforcer := dict "port" "metrics" "from" .Values.networkPolicy.metricsFrom }}
{{- range $component, $ingress := dict "webhook" $webhook "enforcer" $enforcer }}
---
# Egress is left open: both call only the API server, whose address a chart cannot know.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "podqos.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "podqos.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $ingress.port }}, protocol: TCP}]
      {{- with $ingress.from }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
