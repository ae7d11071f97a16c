# Any image with Python 3.11 or later and pip.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# For a mirror, or for building offline from a folder of wheels.
ARG PIP_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX
COPY requirements/runtime.txt /
# The asyncio client is large and unused.
# Unchecked hashes keep the bytecode valid whatever a builder does to file times.
RUN python3 -m pip install --quiet --no-cache-dir --no-compile --no-deps --only-binary=:all: --require-hashes \
      --requirement /runtime.txt --target /opt/podqos \
 && rm -r /opt/podqos/kubernetes/aio \
 && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/podqos

FROM ${BASE}
COPY --from=build /opt/podqos /opt/podqos
COPY webhook /opt/podqos/webhook
# The imports compile the parts of the standard library that are used: slim images have no bytecode for it.
RUN python3 -m compileall -q --invalidation-mode unchecked-hash /opt/podqos/webhook \
 && printf '#!%s\nimport sys\nsys.path[0] = "/opt/podqos"\nfrom webhook.cli.main import main\nmain()\n' \
      "$(command -v python3)" >/usr/local/bin/podqos \
 && chmod 755 /usr/local/bin/podqos \
 && chmod -R a+rX /opt/podqos/webhook \
 && PYTHONPATH=/opt/podqos python3 -c \
      'import webhook.admission.server, webhook.cli.main, webhook.cluster.kubeconfig, webhook.enforcer.loop'
USER 65532:65532
ENTRYPOINT ["podqos"]
