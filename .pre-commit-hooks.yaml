- id: podqos-audit
  name: podqos audit
  description: Check Kubernetes manifests against a podqos policy.
  # A commit may change only YAML that is no manifest.
  entry: podqos audit --allow-empty
  language: python
  types: [yaml]
  # One process, so that a LimitRange applies to the other files.
  require_serial: true
