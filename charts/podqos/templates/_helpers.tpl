{{/* Short enough for the longest suffix. */}}
{{- define "podqos.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $joined | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* Templates that take a list take the root context, then a component. */}}
{{- define "podqos.name" -}}
{{ include "podqos.fullname" (first .) }}-{{ last . }}
{{- end }}

{{- define "podqos.selector" -}}
{{- $ := first . -}}
app.kubernetes.io/name: {{ $.Values.nameOverride | default $.Chart.Name | quote }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "podqos.labels" -}}
{{- $ := first . -}}
{{- $labels := include "podqos.selector" . | fromYaml -}}
{{- $_ := set $labels "podqos.io/install" "true" -}}
{{- $_ = set $labels "app.kubernetes.io/version" $.Chart.AppVersion -}}
{{- $_ = set $labels "app.kubernetes.io/managed-by" $.Release.Service -}}
{{- $_ = set $labels "helm.sh/chart" (printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_") -}}
{{- merge $labels $.Values.commonLabels | toYaml -}}
{{- end }}

{{- define "podqos.metadata" -}}
name: {{ include "podqos.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "podqos.labels" . | nindent 2 }}
{{- end }}

{{- define "podqos.serviceAccountName" -}}
{{ (get (first .).Values (last .)).serviceAccount.name | default (include "podqos.name" .) }}
{{- end }}

{{- define "podqos.managedTls" -}}
{{ if not (or .Values.certManager.enabled .Values.tls.existingSecret) }}true{{ end }}
{{- end }}

{{- define "podqos.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (include "podqos.name" (list . (.Values.certManager.enabled | ternary "cert" "tls"))) }}
{{- end }}

{{/* A regular expression for the namespaces that the policy excludes. */}}
{{- define "podqos.excludedPattern" -}}
^({{ include "podqos.excluded" . | fromJsonArray | join "|" | replace "." "[.]" | replace "*" ".*" | replace "?" "." }})$
{{- end }}

{{- define "podqos.excluded" -}}
{{ append (dig "exclude" (list "kube-system") .Values.policy) .Release.Namespace | uniq | toJson }}
{{- end }}
