{{- $tls := .Values.tls }}
{{- $webhook := .Values.webhook }}
{{- if and .Values.certManager.enabled $tls.existingSecret }}
{{- fail "certManager.enabled and tls.existingSecret both supply the certificate; set one" }}
{{- end }}
{{- if and .Values.certManager.issuerRef (not .Values.certManager.enabled) }}
{{- fail "certManager.issuerRef needs certManager.enabled" }}
{{- end }}
{{- if and $tls.caBundle (not $tls.existingSecret) }}
{{- fail "tls.caBundle needs tls.existingSecret" }}
{{- end }}
{{- if and $tls.existingSecret (not (or $tls.caBundle $webhook.configurationAnnotations)) }}
{{- fail "tls.existingSecret needs tls.caBundle, or webhook.configurationAnnotations that have it injected" }}
{{- end }}
{{- if and $tls.lifetimeSeconds (not (include "podqos.managedTls" .)) }}
{{- fail "tls.lifetimeSeconds has no effect with certManager.enabled or tls.existingSecret" }}
{{- end }}
{{- if and $webhook.hostNetwork (eq (int $webhook.port) 10250) }}
{{- fail "with webhook.hostNetwork, webhook.port 10250 is the kubelet's; choose another" }}
{{- end }}
{{- if not (or (kindIs "invalid" $webhook.podDisruptionBudget.minAvailable) (kindIs "invalid" $webhook.podDisruptionBudget.maxUnavailable)) }}
{{- fail "webhook.podDisruptionBudget takes minAvailable or maxUnavailable, not both" }}
{{- end }}
{{- if gt (int $webhook.autoscaling.minReplicas) (int $webhook.autoscaling.maxReplicas) }}
{{- fail "webhook.autoscaling.minReplicas is above maxReplicas" }}
{{- end }}
{{- if and .Values.prometheusRule.enabled (not .Values.serviceMonitor.enabled) }}
{{- fail "prometheusRule.enabled needs serviceMonitor.enabled, whose job labels the alerts use" }}
{{- end }}
{{- range list "webhook" "enforcer" }}
{{- $account := (get $.Values .).serviceAccount }}
{{- if not (or $account.create $account.name) }}
{{- fail (printf "without %s.serviceAccount.create, set %s.serviceAccount.name" . .) }}
{{- end }}
{{- end }}
{{- if regexMatch (include "podqos.excludedPattern" .) .Values.test.namespace }}
{{- fail (printf "test.namespace %s is the release's own or in policy.exclude, so its pods are skipped; install with --namespace podqos, or set test.namespace" .Values.test.namespace) }}
{{- end }}
