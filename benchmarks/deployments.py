"""Varied Deployments of about 4 KB each, whose QoS class is known by construction."""

import random
from collections.abc import Iterator

_CLASSES = ["Burstable"] * 13 + ["Guaranteed"] * 5 + ["BestEffort"] * 2


def deployments(count: int, qos_class: str | None = None) -> Iterator[tuple[str, str, str]]:
    """Yield each one's name, class and YAML."""
    rng = random.Random(count)
    for index in range(count):
        name, qos = f"service-{index}", qos_class or rng.choice(_CLASSES)
        containers = "".join(
            _container(rng, each, qos) for each in ("app", "proxy", "logs")[: rng.choice((1, 2, 2, 3))]
        )
        yield (
            name,
            qos,
            f"""\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
  namespace: team-{index % 50}
  labels:
    app.kubernetes.io/name: {name}
    app.kubernetes.io/version: "1.{rng.randrange(30)}.{rng.randrange(9)}"
    app.kubernetes.io/managed-by: Helm
spec:
  replicas: {rng.randint(1, 6)}
  selector:
    matchLabels:
      app.kubernetes.io/name: {name}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {name}
      annotations:
        checksum/config: sha256-{rng.getrandbits(256):064x}
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: {name}
      containers:
{containers}      volumes:
        - name: config
          configMap:
            name: {name}
        - name: scratch
          emptyDir: {{}}
""",
        )


def _container(rng: random.Random, name: str, qos: str) -> str:
    cpu, memory = rng.randrange(50, 950, 50), rng.randrange(64, 2048, 32)
    factor = 1 if qos == "Guaranteed" else 2
    resources = f"""
            requests:
              cpu: {cpu}m
              memory: {memory}Mi
            limits:
              cpu: {cpu * factor}m
              memory: {memory * factor}Mi"""
    env = "".join(
        f'            - name: SETTING_{index}\n              value: "https://backend-{rng.randrange(999)}.internal/v1"\n'
        for index in range(rng.randint(6, 14))
    )
    return f"""\
        - name: {name}
          image: example.com/{name}:v{rng.randrange(99)}
          args: ["--port=8080", "--log-level=info"]
          ports:
            - name: http
              containerPort: 8080
          env:
{env}          resources:{" {}" if qos == "BestEffort" else resources}
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: {rng.randint(5, 30)}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: config
              mountPath: /etc/{name}
"""
