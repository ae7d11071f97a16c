{{- $id := list . "enforcer" }}
{{- $own := .Values.enforcer }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "podqos.metadata" $id | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ $own.maxUnavailable }}}
  selector:
    matchLabels: {{- include "podqos.selector" $id | nindent 6 }}
  template:
    metadata: {{- include "podqos.podMetadata" $id | nindent 6 }}
    spec:
      serviceAccountName: {{ include "podqos.serviceAccountName" $id }}
      {{- if $own.hostPID }}
      hostPID: true
      {{- end }}
      {{- include "podqos.placement" $id | nindent 6 }}
      {{- with $own.maskedFolders }}
      # The runtime makes a mount point that is missing, but not in a read-only folder. This one only starts and ends.
      initContainers:
        - name: mount-points
          args: [--version]
          {{- include "podqos.container" $id | nindent 10 }}
          volumeMounts:
            - {name: kubelet, mountPath: /host/var/lib/kubelet}
            {{- range . }}
            - {name: mask, mountPath: /host/var/lib/kubelet/{{ . }}, readOnly: true}
            {{- end }}
      {{- end }}
      containers:
        - name: enforcer
          args:
            - enforce
            - --policy=/etc/podqos/policy/policy.yaml
            - --host-root=/host
            - --metrics-host=$(POD_IP)
            - --metrics-port={{ $own.metricsPort }}
            {{- if not $own.nri }}
            - --no-nri
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "podqos.container" $id | nindent 10 }}
          ports:
            - {name: metrics, containerPort: {{ $own.metricsPort }}}
          {{- include "podqos.probes" (list "metrics" "HTTP") | nindent 10 }}
          volumeMounts:
            - {name: policy, mountPath: /etc/podqos/policy, readOnly: true}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            - {name: journal, mountPath: /host/run/podqos}
            - {name: dbus, mountPath: /host/run/dbus, readOnly: true}
            - {name: drop-ins, mountPath: /host/run/systemd/system.control}
            {{- if $own.nri }}
            - {name: nri, mountPath: /host/run/nri, readOnly: true}
            {{- end }}
            - {name: container-names, mountPath: /host/var/log/containers, readOnly: true}
            # Without propagation this would keep other pods' volumes mounted after the kubelet lets go of them.
            - {name: kubelet, mountPath: /host/var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            {{- range $own.maskedFolders }}
            - {name: mask, mountPath: /host/var/lib/kubelet/{{ . }}, readOnly: true}
            {{- end }}
            {{- with $own.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: policy, configMap: {name: {{ include "podqos.name" (list . "policy") }}}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: journal, hostPath: {path: /run/podqos, type: DirectoryOrCreate}}
        # A node without systemd has neither folder.
        - {name: dbus, hostPath: {path: /run/dbus, type: DirectoryOrCreate}}
        - {name: drop-ins, hostPath: {path: /run/systemd/system.control, type: DirectoryOrCreate}}
        {{- if $own.nri }}
        # The folder, because the runtime makes its socket anew at each start.
        - {name: nri, hostPath: {path: /var/run/nri, type: DirectoryOrCreate}}
        {{- end }}
        - {name: container-names, hostPath: {path: /var/log/containers, type: Directory}}
        # The whole folder, because the kubelet replaces its state files and a mounted file would go stale.
        - {name: kubelet, hostPath: {path: {{ $own.kubeletDir | quote }}, type: Directory}}
        - {name: mask, emptyDir: {}}
        {{- with $own.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
