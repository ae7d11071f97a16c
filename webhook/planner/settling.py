"""Judges a plan again with all its nodes present, where a zone spread counts DaemonSets' pods.

The scheduler sees such pods arrive node by node, but kube-scheduler finds them all there before the first other pod.
"""

from collections import Counter
from itertools import count

from webhook.planner.compiled import Compiled
from webhook.planner.scheduler import Node, Scheduler

_BUYING_ROUNDS = 4  # each new node shifts the counts again, so buying need not converge


def settle(plan: Scheduler) -> Scheduler:
    """A valid plan, which may lack some pods of the one given."""
    if not plan.planned or not _spreads_daemons(plan.compiled):
        return plan
    wanted, rounds = Counter(plan.placed), count()
    while True:
        occupied = {each.node for each in plan.placements}
        again = Scheduler(plan.compiled, buying=True)
        nodes: dict[Node, Node] = dict(zip(plan.nodes, again.nodes, strict=False))
        nodes |= {node: again.buy(node.pool) for node in plan.planned if node.pool and node in occupied}
        if next(rounds) >= _BUYING_ROUNDS:
            again.stop_buying()  # from here on nodes only go, so the loop ends
        for each in plan.placements:
            if again.can_add(nodes[each.node], each.pod, each.count):
                again.add(nodes[each.node], each.pod, each.count)
        again.place_all(wanted - Counter(again.placed))
        if len(again.nodes) == len(nodes) and {each.node for each in again.placements}.issuperset(again.planned):
            return again
        plan = again


def _spreads_daemons(compiled: Compiled) -> bool:
    counted = {tally for _, daemon in compiled.daemons for tally in daemon.tallies}
    rules = (rule for _, pod in compiled.pending for rule in pod.rules)
    return any(rule.kind == "spread" and rule.zonal and rule.tally in counted for rule in rules)
