import json
import re

import pytest
import yaml

from lab.chart import CHART, SCHEMA, values_schema
from tests.chart.rendering import EVERYTHING, HELM, VARIANTS, helm, named, render, template
from webhook import __version__
from webhook.admission.metrics import Metrics as WebhookMetrics
from webhook.enforcer.metrics import Metrics as EnforcerMetrics
from webhook.manifests.policy_file import parse_policy

SUFFIXES = {"counter": ["_total"], "histogram": ["_bucket", "_count", "_sum"], "gauge": [""]}


def test_the_schema_and_the_version_are_current():
    assert SCHEMA.read_text() == values_schema(), "run `python -m lab.chart`"
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


@pytest.mark.parametrize("version", HELM)
@pytest.mark.parametrize("variant", VARIANTS)
def test_it_lints_and_renders_the_same_bytes_with_no_key(version, variant):
    values = VARIANTS[variant]
    helm("lint", "--strict", "--kube-version=1.34.0", values=values, version=version)
    text = template(values, version=version).stdout
    assert text == template(values, version=version).stdout
    objects = list(filter(None, yaml.safe_load_all(text)))
    assert not any(each.get("data") or each.get("stringData") for each in objects if each["kind"] == "Secret")
    assert ("caBundle:" in text) == (variant == "secret")
    assert all(each["metadata"]["labels"]["podqos.io/install"] == "true" for each in objects)
    parse_policy(named(objects, "ConfigMap", "-policy")["data"]["policy.yaml"].encode(), "policy.yaml")


@pytest.mark.parametrize("version", HELM)
@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"webhok": {}}, ["webhok"]),
        ({"webhook": {"replicas": 3}}, ["replicas"]),
        ({"policy": {"enforcement": "on"}}, ["enforcement"]),
        ({"policy": {"namespaces": [{"match": ["a"], "swap": {"most": "1Gi"}}]}}, ["most"]),
        ({"certManager": {"enabled": True}, "tls": {"existingSecret": "a"}}, ["certManager.enabled", "existingSecret"]),
        ({"certManager": {"enabled": True}, "tls": {"lifetimeSeconds": 60}}, ["certManager", "lifetimeSeconds"]),
        ({"certManager": {"issuerRef": {"name": "a"}}}, ["issuerRef", "enabled"]),
        ({"tls": {"existingSecret": "a"}}, ["existingSecret", "caBundle"]),
        ({"tls": {"caBundle": "a"}}, ["existingSecret", "caBundle"]),
        ({"webhook": {"hostNetwork": True}}, ["hostNetwork", "port"]),
        ({"webhook": {"podDisruptionBudget": {"minAvailable": 1, "maxUnavailable": 0}}}, ["not both"]),
        ({"webhook": {"autoscaling": {"minReplicas": 9}}}, ["minReplicas", "maxReplicas"]),
        ({"enforcer": {"serviceAccount": {"create": False}}}, ["enforcer.serviceAccount.name"]),
        ({"prometheusRule": {"enabled": True}}, ["prometheusRule", "serviceMonitor"]),
        ({"policy": {"exclude": ["def*"]}}, ["test.namespace", "policy.exclude"]),
    ],
)
def test_bad_values_are_refused_by_name(version, values, words):
    result = template(values, version=version, check=False)
    assert result.returncode
    assert all(word in result.stderr for word in words), result.stderr


def test_a_policy_change_replaces_no_pod():
    before, after = render({}), render({"policy": {"enforcement": "observe"}})
    assert [each["kind"] for each in after if each not in before] == ["ConfigMap"]


@pytest.mark.parametrize("variant", ["cert-manager", "issuer", "secret"])
def test_a_supplied_certificate_is_mounted_and_takes_no_rights(variant):
    objects = render(VARIANTS[variant])
    resources = {name for each in objects for rule in each.get("rules", []) for name in rule["resources"]}
    assert not resources & {"secrets", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"}
    volumes = named(objects, "Deployment")["spec"]["template"]["spec"]["volumes"]
    secret = "ours" if variant == "secret" else named(objects, "Certificate", "-webhook")["spec"]["secretName"]
    assert {"name": "tls", "secret": {"secretName": secret}} in volumes
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        source = named(objects, kind)["metadata"].get("annotations", {}).get("cert-manager.io/inject-ca-from")
        assert source == (None if variant == "secret" else "podqos/podqos-webhook")


def test_alerts_and_the_dashboard_name_only_metrics_that_exist():
    registries = WebhookMetrics().registry, EnforcerMetrics(None, float)._registry
    families = [family for registry in registries for family in registry.collect()]
    known = {family.name + suffix for family in families for suffix in SUFFIXES[family.type]}
    objects = render(EVERYTHING)
    [group] = named(objects, "PrometheusRule")["spec"]["groups"]
    panels = json.loads(named(objects, "ConfigMap", "-dashboard")["data"]["podqos.json"])["panels"]
    queries = " ".join(each["expr"] for each in group["rules"] + [each for p in panels for each in p["targets"]])
    used = set(re.findall(r"podqos_\w+", queries))
    assert used and used <= known
    services = {each["metadata"]["name"] for each in objects if each["kind"] == "Service"}
    assert set(re.findall(r'job="(.*?)"', queries)) == services
