groups:
  - name: podqos
    rules:
      - alert: PodqosWebhookDown
        expr: absent(up{job="FULLNAME-webhook"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No webhook replica answers, so new pods get no decision."}
      - alert: PodqosEnforcerDown
        expr: up{job="FULLNAME-enforcer"} == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The enforcer on {{ $labels.node }} does not answer."}
      - alert: PodqosReviewErrors
        expr: sum(increase(podqos_reviews_total{outcome="errored"}[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "The webhook admitted objects unchanged after an error. Its log says why."}
      - alert: PodqosReloadRefused
        expr: max by (file) (podqos_reload_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The new {{ $labels.file }} is refused. A restarted pod will not start until it is fixed."}
      - alert: PodqosCertificateExpiring
        expr: min(podqos_certificate_expiry_timestamp_seconds) - time() < 3 * 86400
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The webhook's certificate expires within 3 days."}
      - alert: PodqosPodsMissed
        expr: delta(podqos_enforcer_missed_pods[30m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Pods without a decision have started on {{ $labels.node }}. `podqos status` names them."}
      - alert: PodqosSettingsNotInForce
        expr: podqos_enforcer_containers{state=~"pending|contested|unsupported"} > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Settings on {{ $labels.node }} are {{ $labels.state }}. `podqos status` says why."}
      - alert: PodqosNodeProblem
        expr: podqos_enforcer_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The enforcer on {{ $labels.node }} has a problem. `podqos status` names it."}
      - alert: PodqosEnforcerFailing
        expr: podqos_enforcer_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Every pass on {{ $labels.node }} fails, so nothing is enforced there. `podqos status` says why."}
