{{- if .Values.certManager.enabled }}
{{- $service := include "podqos.name" (list . "webhook") }}
{{- $ca := include "podqos.name" (list . "ca") }}
{{- if not .Values.certManager.issuerRef }}
# A CA that outlives the serving certificates, so that renewing one does not change what the API server trusts.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "podqos.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "podqos.metadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $ca }}
  secretName: {{ $ca }}
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ include "podqos.name" (list . "self-signed") }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "podqos.metadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $ca }}}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "podqos.metadata" (list . "webhook") | nindent 2 }}
spec:
  secretName: {{ include "podqos.tlsSecret" . }}
  dnsNames: [{{ $service }}.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{- .Values.certManager.issuerRef | default (dict "name" $ca) | toYaml | nindent 4 }}
{{- end }}
