apiVersion: v2
name: podqos
description: Bounded swap, soft memory and exclusive CPUs for Kubernetes pods
type: application
version: 0.3.0
appVersion: 0.3.0
# matchConditions and appArmorProfile
kubeVersion: ">=1.30.0-0"
