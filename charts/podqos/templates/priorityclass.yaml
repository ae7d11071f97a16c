{{- if not (and .Values.webhook.priorityClassName .Values.enforcer.priorityClassName) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "podqos.fullname" . }}
  labels: {{- include "podqos.labels" (list . "priority") | nindent 4 }}
description: For podqos's own pods, so that they are evicted last. They never preempt another pod.
# The highest that is not the system's own.
value: 1000000000
preemptionPolicy: Never
{{- end }}
