"""What a rule reports. Its line is looked up later, and only once, because that is the slow part."""

from msgspec import Struct

from webhook.core.objects import PodSpec, ResourceRequirements
from webhook.core.resources import ContainerResources, FieldPath


class Problem(Struct, gc=False):
    rule: str
    path: FieldPath  # from the object down
    message: str
    container: str = ""


def annotation_path(template: FieldPath, key: str) -> FieldPath:
    return (*template, "metadata", "annotations", key)


def as_written(spec: PodSpec, container: ContainerResources) -> ResourceRequirements | None:
    """A container's resources before any defaulting."""
    members = spec.containers if container.role == "container" else spec.init_containers
    return (members or [])[container.index].resources
