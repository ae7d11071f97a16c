# After changing a key here, run `python -m lab.chart` to write values.schema.json again.
nameOverride: ""
fullnameOverride: ""
commonLabels: {}

image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: podqos
  # Without it, the chart's appVersion.
  tag: ""
  # sha256:...; it replaces the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
logLevel: info

# See docs/policy.md. A change restarts nothing: the kubelet delivers it, usually within 90 s.
policy:
  apiVersion: podqos.io/v1alpha1
  kind: Policy
  enforcement: admitted
  exclude: [kube-system]

rbac:
  create: true

# With neither cert-manager nor an existing Secret, the webhook makes and renews its own certificates.
tls:
  # Seconds that such a certificate lasts; the CA's life follows from it. 0 leaves it to podqos.
  lifetimeSeconds: 0
  # A Secret with tls.crt and tls.key for the webhook's Service.
  existingSecret: ""
  # That Secret's CA, as PEM. Leave it out if webhook.configurationAnnotations has it injected.
  caBundle: ""
certManager:
  enabled: false
  # Without it, a self-signed CA of the release's own.
  issuerRef: {}

webhook:
  replicaCount: 2
  # Private GKE control planes reach only 443 and 10250. With hostNetwork, 10250 is the kubelet's.
  port: 10250
  hostNetwork: false
  # Fail stops pod creation whenever the webhook is down.
  failurePolicy: Ignore
  timeoutSeconds: 5
  # How long a stopping replica keeps answering, while the Service forgets it.
  drainSeconds: 10
  dryRunPreviews: true
  # These three narrow what is reviewed, on top of policy.exclude.
  namespaceSelector: {}
  objectSelector: {}
  matchConditions: []
  # For both webhook configurations.
  configurationAnnotations: {}
  podDisruptionBudget:
    enabled: true
    # Set at most one. With neither, maxUnavailable is 1.
    minAvailable: null
    maxUnavailable: null
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 6
    targetCPUUtilizationPercentage: 70
  serviceAccount:
    create: true
    name: ""
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  # The hooks' pods use the security contexts, nodeSelector and tolerations too.
  podSecurityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containerSecurityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  # Without any, replicas prefer different nodes and zones.
  topologySpreadConstraints: []
  # Without one, the chart's own: above every tenant's, and never preempting.
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

enforcer:
  # The kubelet's --root-dir, mounted read-only.
  kubeletDir: /var/lib/kubelet
  # Its folders that hold Secrets, keys and sockets, which empty ones hide. A node that lacks one gets it, empty.
  maskedFolders: [pods, pki, checkpoints, plugins, plugins_registry, device-plugins, pod-resources]
  # To find the kubelet's flags, lower the webhook's OOM score, fence the host on cgroup v1, and list intruders.
  hostPID: true
  # Where the runtime offers NRI, values are in place before a container's first instruction.
  nri: true
  metricsPort: 9465
  # Values stay in force while an enforcer is away, so many can be replaced at once.
  maxUnavailable: 25%
  serviceAccount:
    create: true
    name: ""
    annotations: {}
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 256Mi}
  podSecurityContext:
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}
  containerSecurityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    # DAC_OVERRIDE and SYS_RESOURCE lower the OOM score of podqos's own pods. On cgroup v1, DAC_OVERRIDE makes a cpuset
    # in the read-only root folder, and SYS_NICE moves host daemons into it. Before Linux 6.2, SYS_NICE also gives
    # threads back the affinity that they chose.
    capabilities: {drop: [ALL], add: [DAC_OVERRIDE, SYS_NICE, SYS_RESOURCE]}
    # The runtimes' default AppArmor profile and SELinux type may not call systemd over D-Bus.
    appArmorProfile: {type: Unconfined}
    seLinuxOptions: {type: spc_t}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  # Without one, the chart's own: above every tenant's, and never preempting.
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Before `helm uninstall` removes anything, every node's original values are put back.
restoreOnUninstall:
  enabled: true
  # Keep it below helm's --timeout, which is 5 minutes by default.
  timeoutSeconds: 240

test:
  # Where `helm test` makes its dry-run pod. The webhook must not skip it.
  namespace: default

networkPolicy:
  enabled: false
  # Peers that may reach the webhook's port: the API server and Prometheus. Without any, all.
  webhookFrom: []
  # Peers that may reach the enforcer's metrics. Without any, all.
  metricsFrom: []
serviceMonitor:
  enabled: false
  additionalLabels: {}
  interval: 60s
prometheusRule:
  enabled: false
  additionalLabels: {}
grafanaDashboard:
  enabled: false
  # What Grafana's sidecar looks for.
  labels: {grafana_dashboard: "1"}
