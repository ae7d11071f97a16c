"""Makes the chart's values.schema.json from its values.yaml and the policy's schema: `python -m lab.chart`."""

import json
from pathlib import Path
from typing import Any

import yaml

from webhook.core.policy_schema import json_schema

CHART = Path(__file__).parents[1] / "charts" / "podqos"
SCHEMA = CHART / "values.schema.json"

_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array"}
_STRINGS = {"type": "object", "additionalProperties": {"type": "string"}}
_COUNT_OR_PERCENT = {"type": ["integer", "string", "null"], "minimum": 0, "pattern": "^[0-9]+%$"}
_PORT = {"type": "integer", "minimum": 1024, "maximum": 65535}
# By key, or by "parent.key", where the default does not tell the type.
_RULES = {
    "policy": {"$ref": "#/definitions/Policy"},
    "logLevel": {"enum": ["debug", "info", "warning", "error"]},
    "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "digest": {"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
    "failurePolicy": {"enum": ["Ignore", "Fail"]},
    "webhook.timeoutSeconds": {"type": "integer", "minimum": 1, "maximum": 30},
    "kubeletDir": {"type": "string", "pattern": "^/"},
    **dict.fromkeys(["port", "metricsPort"], _PORT),
    **dict.fromkeys(["minAvailable", "maxUnavailable"], _COUNT_OR_PERCENT),
    **{key: {"type": "object"} for key in ["resources", "podSecurityContext", "containerSecurityContext"]},
}


def _describe(default: Any, key: str = "", parent: str = "") -> dict[str, Any]:
    if rule := _RULES.get(f"{parent}.{key}") or _RULES.get(key):
        return rule
    if key.lower().endswith(("labels", "annotations", "nodeselector")):
        return _STRINGS
    if not isinstance(default, dict):
        return {"type": _TYPES[type(default)]} | ({"minimum": 0} if type(default) is int else {})
    if not default:
        return {"type": "object"}
    properties = {name: _describe(value, name, key) for name, value in default.items()}
    return {"type": "object", "additionalProperties": False, "properties": properties}


def values_schema() -> str:
    """In draft 7, the newest that Helm 3 reads."""
    policy = json.loads(json.dumps(json_schema()).replace("#/$defs/", "#/definitions/"))
    policy.pop("$schema")
    schema = _describe(yaml.safe_load((CHART / "values.yaml").read_text()))
    schema["properties"] |= {"global": {"type": "object"}, "enabled": {"type": "boolean"}}  # for use as a subchart
    schema["definitions"] = policy.pop("$defs") | {"Policy": policy}
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#"} | schema, indent=2) + "\n"


if __name__ == "__main__":
    SCHEMA.write_text(values_schema())
