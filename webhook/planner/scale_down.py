"""Which nodes can go, and where their pods would land."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

import msgspec

from webhook.planner.classes import PodClass
from webhook.planner.compiled import Compiled, Members
from webhook.planner.constraints import read_constraints, read_selector
from webhook.planner.dealing import deal
from webhook.planner.hosts import bits
from webhook.planner.model import ExistingNode, Kept, Move, NotModelled, Problem, Progress, Removal, ScaleDown
from webhook.planner.reasons import why_unplaced
from webhook.planner.scheduler import Node, Scheduler, totals


def scale_down(problem: Problem, progress: Progress | None = None) -> ScaleDown:
    """Drain the emptiest nodes onto the fullest, so that no pod moves twice."""
    shares = {node.name: _utilization(node) for node in problem.nodes}
    reasons = {node.name: _why_it_stays(node, shares[node.name], problem) for node in problem.nodes}
    # Pods go to the first node with room, and nodes are drained from the last.
    nodes = sorted(problem.nodes, key=lambda n: (not reasons[n.name], -shares[n.name], n.price or 0, n.name))
    compiled = Compiled(Problem(nodes=tuple(nodes), budgets=problem.budgets), draining=True)
    drainer = _Drainer(compiled, problem)
    candidates = [number for number, node in enumerate(nodes) if not reasons[node.name]]
    for done, number in enumerate(reversed(candidates)):
        if progress and not done % 64:
            progress("Draining", done, len(candidates))
        reasons[nodes[number].name] = drainer.remove(drainer.scheduler.nodes[number])

    notes = {*compiled.not_modelled(drainer.moved), *(_unread_bans(compiled) if drainer.moved else ())}
    return ScaleDown(
        tuple(drainer.removals),
        tuple(Kept(name, reason) for name, reason in sorted(reasons.items()) if reason),
        round(sum(removal.price or 0 for removal in drainer.removals), 9),
        tuple(sorted(notes, key=msgspec.structs.astuple)),
    )


def _unread_bans(compiled: Compiled) -> Iterator[NotModelled]:
    """What any running pod forbids bears on the pods that move."""
    for group, pod in chain.from_iterable(compiled.running):
        if pod.constraints.not_modelled:
            for name in read_constraints(group.spec, group.namespace, pod.labels, settled=True).not_modelled:
                yield NotModelled(group.key, name)


def _utilization(node: ExistingNode) -> float:
    return max(
        sum([group.requests.get(name, 0) * group.count for group in node.pods]) / (node.allocatable.get(name) or 1)
        for name in ("cpu", "memory")
    )


def _why_it_stays(node: ExistingNode, share: float, problem: Problem) -> str | None:
    if node.blocks_removal:
        return node.blocks_removal
    evicted = [group for group in node.pods if not group.node_bound]
    if evicted and share >= problem.utilization_threshold:
        return f"{share:.0%} of it is requested, and the threshold is {problem.utilization_threshold:.0%}"
    return next((f"pod {group.key} {group.blocks_drain}" for group in evicted if group.blocks_drain), None)


class _Drainer:
    def __init__(self, compiled: Compiled, problem: Problem) -> None:
        self.scheduler = Scheduler(compiled, buying=False)
        self.removals: list[Removal] = []
        self.moved: Members = []
        self._compiled = compiled
        self._receivers: set[Node] = set()
        self._allowed = {budget.key: budget.allowed for budget in problem.budgets}
        self._budgets: dict[PodClass, list[str]] = defaultdict(list)
        for budget in problem.budgets:
            for position in bits(compiled.classes.matching(read_selector(budget.selector, (budget.namespace,)))):
                self._budgets[compiled.classes.all[position]].append(budget.key)

    def remove(self, node: Node) -> str | None:
        """Remove the node, or say why not."""
        if node in self._receivers:
            return "it takes pods from nodes that go"
        members = [(group, pod) for group, pod in self._compiled.running[node.number] if not group.node_bound]
        disruptions: Counter[str] = Counter()
        for group, pod in members if self._budgets else ():
            budgets = [] if group.starting else self._budgets.get(pod, [])
            if len(budgets) > 1:
                return f"pod {group.key} has more than one PodDisruptionBudget, so the API server refuses to evict it"
            disruptions.update(dict.fromkeys(budgets, group.count))
        for key, count in disruptions.items():
            if count > self._allowed[key]:
                return f"PodDisruptionBudget {key} allows {self._allowed[key]} more disruptions, and it needs {count}"
        if reason := self._move(node, members):
            return reason
        for key, count in disruptions.items():
            self._allowed[key] -= count
        return None

    def _move(self, node: Node, members: Members) -> str | None:
        scheduler, names = self.scheduler, self._compiled.hosts.nodes
        pods, start = totals((pod, group.count) for group, pod in members), len(scheduler.placements)
        if left := scheduler.drain(node, pods):
            group, pod = next(each for each in members if each[1] in left)
            reason = f"pod {group.key} has nowhere to go: {why_unplaced(scheduler, pod, 'other node')}"
            scheduler.undo_drain(node, pods, start)
            return reason
        placements = scheduler.placements[start:]
        dealt, _ = deal(members, placements)
        moves = tuple(Move(group.key, count, names[target.number].name) for group, target, count in dealt)
        self.removals.append(Removal(names[node.number].name, moves, names[node.number].price))
        self._receivers.update(placement.node for placement in placements)
        self.moved += members
        return None
