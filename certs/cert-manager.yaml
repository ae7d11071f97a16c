# A long-lived CA, so that renewing the webhook's certificate leaves the caBundle as it is.
# Chart values: certManager: {enabled: true, issuerRef: {name: podqos-ca, kind: Issuer}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: podqos-ca-root
  namespace: podqos
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: podqos-ca
  namespace: podqos
spec:
  isCA: true
  commonName: podqos-ca
  secretName: podqos-ca
  duration: 87600h
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Never # a new key would disown the certificate being served
  issuerRef:
    name: podqos-ca-root
    kind: Issuer
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: podqos-ca
  namespace: podqos
spec:
  ca:
    secretName: podqos-ca
