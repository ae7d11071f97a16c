{{- define "podqos.image" -}}
{{- with .Values.image -}}
image: {{ empty .digest | ternary (printf "%s:%s" .repository (.tag | default $.Chart.AppVersion)) (printf "%s@%s" .repository .digest) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{- define "podqos.podMetadata" -}}
{{- $own := get (first .).Values (last .) -}}
labels: {{- merge (include "podqos.labels" . | fromYaml) $own.podLabels | toYaml | nindent 2 }}
{{- with $own.podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Empty fields are left out, because the API server drops them and GitOps tools would see a difference. */}}
{{- define "podqos.placement" -}}
{{- $own := get (first .).Values (last .) -}}
{{- $fields := pick $own "nodeSelector" "tolerations" "affinity" -}}
{{- $_ := set $fields "priorityClassName" ($own.priorityClassName | default (include "podqos.fullname" (first .))) -}}
{{- $_ = set $fields "securityContext" $own.podSecurityContext -}}
{{- $_ = set $fields "imagePullSecrets" (first .).Values.imagePullSecrets -}}
enableServiceLinks: false
{{- range $key, $value := $fields }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "podqos.container" -}}
{{- $ := first . -}}
{{- $own := get $.Values (last .) -}}
{{ include "podqos.image" $ }}
securityContext: {{- toYaml $own.containerSecurityContext | nindent 2 }}
resources: {{- toYaml $own.resources | nindent 2 }}
env:
  - {name: PODQOS_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: PODQOS_LOG_LEVEL, value: {{ $.Values.logLevel }}}
  {{- with $own.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes a port's name and a scheme. */}}
{{- define "podqos.probes" -}}
{{- $target := printf "port: %s, scheme: %s" (first .) (last .) -}}
startupProbe: {httpGet: {path: /healthz, {{ $target }}}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
livenessProbe: {httpGet: {path: /healthz, {{ $target }}}, periodSeconds: 20, timeoutSeconds: 10}
readinessProbe: {httpGet: {path: /readyz, {{ $target }}}, periodSeconds: 5, timeoutSeconds: 5}
{{- end }}
