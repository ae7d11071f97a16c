"""Every rule that a finding can have. Baselines and ignore annotations hold the ids, so they never change."""

from msgspec import Struct

from webhook.manifests.findings import Severity


class Rule(Struct, frozen=True):
    id: str
    severity: Severity  # a violation is an error instead where the policy denies it
    summary: str
    advice: str


def _rules(severity: Severity, entries: dict[str, tuple[str, str]]) -> dict[str, Rule]:
    return {id: Rule(id, severity, summary, advice) for id, (summary, advice) in entries.items()}


_ERRORS = {
    "unreadable": (
        "The input cannot be read",
        "Fix the YAML or JSON at this line, or leave the file out with --exclude.",
    ),
    "invalid-manifest": (
        "A field has the wrong type, or the kind is misspelt",
        "Correct the field that the message names.",
    ),
    "invalid-quantity": (
        "A value is not a Kubernetes quantity",
        "Write a number with a suffix such as Mi, Gi or m: 1Gi, not 1GB.",
    ),
    "invalid-resources": (
        "The API server would reject the pod's resources",
        "Correct the value that the message names. A request cannot be above its limit.",
    ),
    "limit-range": (
        "A LimitRange would reject the pod",
        "Bring the value within the LimitRange, or have the LimitRange changed.",
    ),
}
_WARNINGS = {
    "likely-typo": (
        "A quantity is valid, but its unit is probably wrong",
        "Write memory and storage in Mi or Gi, and CPU in cores or m.",
    ),
    "ask-not-granted": (
        "The pod asks for more than the policy grants",
        "Ask for less, or have the operator raise the namespace's grant.",
    ),
    "unreadable-ask": (
        "A podqos annotation has a value that cannot be read",
        "Use one of the values that the message lists.",
    ),
    "unknown-annotation": (
        "podqos has no such annotation",
        "Correct the key, or remove it.",
    ),
    "unknown-container": (
        "An annotation names no container of the pod",
        "Correct the name, or ignore this rule if the container is injected later.",
    ),
    "misplaced-annotation": (
        "An annotation is on the workload, where its pods do not see it",
        "Move it to the pod template's metadata.annotations.",
    ),
    "ask-has-no-effect": (
        "An ask changes nothing for this container",
        "Give the container what the ask needs, or remove the annotation.",
    ),
    "soft-limit-capped": (
        "A soft limit is held below what was asked for",
        "Ask for the capped figure, or raise the LimitRange or the pod-level limit.",
    ),
    "soft-limit-on-bare-pod": (
        "A bare Pod with a soft limit cannot be applied twice",
        "Run the pod from a Deployment or a Job.",
    ),
    "soft-limit-exhausts-quota": (
        "Soft limits would take a namespace past its limits.memory quota",
        "Ask for a lower figure in podqos.io/memory-limit, or raise the quota.",
    ),
    "swap-unavailable": (
        "The pod asks for swap that none of its nodes has",
        "Select nodes with enough swap, or ask for less.",
    ),
    "split-core": (
        "A count of exclusive CPUs splits a physical core",
        "Request a multiple of the nodes' threads per core.",
    ),
    "pod-too-large": (
        "The pod requests more than any node that it can land on has",
        "Lower the requests, or select larger nodes.",
    ),
    "invalid-ignore": (
        "An ignore annotation has no reason, or names a rule that it cannot ignore",
        'Write podqos.io/ignore: "rule-id[,rule-id]: reason".',
    ),
}
_NOTES = {
    "best-effort": (
        "The pod is BestEffort: first to be evicted, with no memory reserved",
        "Set cpu and memory requests.",
    ),
    "almost-guaranteed": (
        "One container keeps the pod from being Guaranteed",
        "Give that container cpu and memory requests equal to its limits.",
    ),
    "almost-exclusive-cpus": (
        "A container is one change away from CPUs of its own",
        "Request whole CPUs in a Guaranteed pod, or ask with podqos.io/exclusive-cpus: dedicated.",
    ),
    "soft-limit-raised": (
        "The webhook will raise a memory limit",
        "Leave room for the raised limit in any limits.memory quota.",
    ),
}

RULES = _rules("error", _ERRORS) | _rules("warning", _WARNINGS) | _rules("note", _NOTES)
