{{- define "podqos.webhook.common" -}}
{{- $ := first . -}}
{{- $own := $.Values.webhook -}}
{{- $names := list -}}
{{- $conditions := $own.matchConditions -}}
{{- $excluded := include "podqos.excluded" $ | fromJsonArray -}}
{{- range $excluded }}
{{- if regexMatch "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$" . }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- if lt (len $names) (len $excluded) }}
{{- $expression := printf "!request.namespace.matches('%s')" (include "podqos.excludedPattern" $) }}
{{- $conditions = append $conditions (dict "name" "not-excluded" "expression" $expression) }}
{{- end }}
{{- $selector := deepCopy $own.namespaceSelector -}}
{{- $term := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $names -}}
{{- $aks := dict "key" "kubernetes.azure.com/managedby" "operator" "NotIn" "values" (list "aks") -}}
{{- $_ := set $selector "matchExpressions" (concat (list $term $aks) ($selector.matchExpressions | default list)) -}}
name: {{ last . }}.podqos.io
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: {{ $own.failurePolicy }}
timeoutSeconds: {{ $own.timeoutSeconds }}
clientConfig:
  service: {name: {{ include "podqos.name" (list $ "webhook") }}, namespace: {{ $.Release.Namespace | quote }}, path: /{{ last . }}, port: 443}
  {{- with $.Values.tls.caBundle }}
  caBundle: {{ b64enc . }}
  {{- end }}
namespaceSelector: {{- toYaml $selector | nindent 2 }}
{{- with $own.objectSelector }}
objectSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $conditions }}
matchConditions: {{- toYaml . | nindent 2 }}
{{- end }}
rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
{{- end }}

{{- /* Or AKS rewrites the selectors, which Helm 4 takes for a conflict. They leave out its namespaces themselves. */}}
{{- $annotations := merge (deepCopy .Values.webhook.configurationAnnotations) (dict "admissions.enforcer/disabled" "true") }}
{{- if .Values.certManager.enabled }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s" .Release.Namespace (include "podqos.name" (list . "webhook"))) }}
{{- end }}
{{- $parts := dict "podqos.io/policy-configmap" (include "podqos.name" (list . "policy")) "podqos.io/enforcer-daemonset" (include "podqos.name" (list . "enforcer")) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "podqos.fullname" . }}
  labels: {{- include "podqos.labels" (list . "webhook") | nindent 4 }}
  annotations: {{- merge $parts $annotations | toYaml | nindent 4 }}
webhooks:
  - reinvocationPolicy: IfNeeded
    {{- include "podqos.webhook.common" (list . "mutate") | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "podqos.fullname" . }}
  labels: {{- include "podqos.labels" (list . "webhook") | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
webhooks:
  - {{ include "podqos.webhook.common" (list . "validate") | indent 4 | trim }}
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, statefulsets, daemonsets, replicasets]
        scope: Namespaced
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs], scope: Namespaced}
