{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "podqos.metadata" (list . "enforcer") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "podqos.selector" (list . "enforcer") | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.enforcer.metricsPort }}, targetPort: metrics}
{{- range $component := list "webhook" "enforcer" }}
{{- $id := list $ $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "podqos.metadata" $id | fromYaml) (dict "labels" $.Values.serviceMonitor.additionalLabels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "podqos.selector" $id | nindent 6 }}
  endpoints:
    - interval: {{ $.Values.serviceMonitor.interval }}
      {{- if eq $component "webhook" }}
      port: https
      scheme: https
      # The scrape sends no credentials, and the metrics are public.
      tlsConfig: {insecureSkipVerify: true}
      {{- else }}
      port: metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      {{- end }}
{{- end }}
{{- end }}
