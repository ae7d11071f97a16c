"""Where built-in workloads keep their pod template."""

from webhook.core.resources import FieldPath

_TEMPLATE = ("spec", "template")

TEMPLATE_PATHS: dict[tuple[str, str], FieldPath] = {  # by API group and kind
    ("", "Pod"): (),
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
    ("batch", "Job"): _TEMPLATE,
}
