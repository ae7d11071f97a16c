"""What an operator should know of a node, though nothing is at fault."""

from webhook.enforcer.kubelet_config import Config
from webhook.enforcer.wanted import NodeState, Wanted

Notes = dict[str, str]  # by the reason of their Event

_SHARED_SWAP = "the kubelet's LimitedSwap also sets swap; a container gets less only if it or the policy says so"
_WEAK = "the multi-generation LRU is on, so memory.low protects little; `protection: min` holds, at a risk of OOM kills"
_UNKNOWN = (
    "the kubelet's reservedSystemCPUs and swap behaviour are unknown, since the enforcer cannot see {}; "
    "the policy's reservedCpus can name those CPUs"
)


def node_notes(node: NodeState, wanted: Wanted, config: Config) -> Notes:
    notes = {}
    if (node.foreign_swap or config.limited_swap) and any("swap" in knobs for knobs in wanted.values.values()):
        notes["SwapOwnership"] = _SHARED_SWAP
    if node.protection == "low" and node.machine.multi_generation_lru and wanted.reserved_bytes:
        notes["WeakProtection"] = _WEAK
    if config.unseen:
        notes["KubeletConfigUnknown"] = _UNKNOWN.format(" or ".join(config.unseen))
    return notes
