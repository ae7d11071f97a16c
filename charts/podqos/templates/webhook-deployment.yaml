{{- $id := list . "webhook" }}
{{- $own := .Values.webhook }}
{{- $managed := include "podqos.managedTls" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "podqos.metadata" $id | nindent 2 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicaCount }}
  {{- end }}
  strategy:
    # On the host's network, a new replica may need an old one's port.
    rollingUpdate: {maxSurge: 1, maxUnavailable: {{ $own.hostNetwork | ternary 1 0 }}}
  selector:
    matchLabels: {{- include "podqos.selector" $id | nindent 6 }}
  template:
    metadata: {{- include "podqos.podMetadata" $id | nindent 6 }}
    spec:
      serviceAccountName: {{ include "podqos.serviceAccountName" $id }}
      terminationGracePeriodSeconds: {{ add $own.drainSeconds 20 }}
      {{- if $own.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- include "podqos.placement" $id | nindent 6 }}
      topologySpreadConstraints:
        {{- with $own.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "podqos.selector" $id | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: webhook
          args:
            - serve
            - --host=$(POD_IP)
            - --port={{ $own.port }}
            - --policy=/etc/podqos/policy/policy.yaml
            - --drain-seconds={{ $own.drainSeconds }}
            {{- if $managed }}
            - --managed-tls-secret={{ include "podqos.tlsSecret" . }}
            - --managed-tls-service={{ include "podqos.name" $id }}
            - --managed-tls-webhooks={{ include "podqos.fullname" . }}
            {{- with .Values.tls.lifetimeSeconds }}
            - --managed-tls-lifetime={{ int . }}
            {{- end }}
            {{- else }}
            - --tls-cert=/etc/podqos/tls/tls.crt
            - --tls-key=/etc/podqos/tls/tls.key
            {{- end }}
            {{- if not $own.dryRunPreviews }}
            - --no-dry-run-previews
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "podqos.container" $id | nindent 10 }}
          ports:
            - {name: https, containerPort: {{ $own.port }}}
          {{- include "podqos.probes" (list "https" "HTTPS") | nindent 10 }}
          volumeMounts:
            - {name: policy, mountPath: /etc/podqos/policy, readOnly: true}
            {{- if $managed }}
            - {name: tmp, mountPath: /tmp}
            {{- else }}
            - {name: tls, mountPath: /etc/podqos/tls, readOnly: true}
            {{- end }}
            {{- with $own.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: policy, configMap: {name: {{ include "podqos.name" (list . "policy") }}}}
        {{- if $managed }}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
        {{- else }}
        - {name: tls, secret: {secretName: {{ include "podqos.tlsSecret" . }}}}
        {{- end }}
        {{- with $own.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
