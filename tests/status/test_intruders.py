from lab.fake_node import put
from webhook.core.cpuset import format_cpus
from webhook.enforcer.intruders import find_intruders


def add_process(node, pid, name, cgroup, *threads):
    """A kernel thread has no `cgroup`. Paths are as seen from within a cgroup namespace."""
    folder = node.paths.proc / str(pid)
    put(folder / "stat", f"{pid} (a) b) S 0 0 0 0 0 {0 if cgroup else 0x200000} 0")
    put(folder / "cgroup", f"0::/../../../{cgroup or ''}\n")
    (folder / "comm").write_bytes(name + b"\n")
    for index, cpus in enumerate(threads):
        put(folder / f"task/{pid + index}/status", f"Name:\tx\nState:\tS (sleeping)\nCpus_allowed_list:\t{cpus}\n")


def test_groups_all_but_the_owner_and_the_fenced(node):
    done = node.run()
    own, first = format_cpus(done.wanted.exclusive), min(done.wanted.exclusive)
    add_process(node, 10, b"postgres", node.cgroups["db/app"], own, own)
    add_process(node, 20, b"sshd", "system.slice/ssh.service", "0")
    add_process(node, 30, b"agent\xff", "system.slice/agent.service/child", "0", "0-7", "0-7")
    add_process(node, 40, b"nginx", node.cgroups["web/app"], "0-7")
    add_process(node, 50, b"kworker/2:0H-events", None, first)
    add_process(node, 51, b"kworker/2:1", None, first)
    add_process(node, 52, b"kswapd0", None, "0-7")
    (node.paths.proc / "60").mkdir()  # it has just ended
    for irq in range(12):
        put(node.paths.proc / f"irq/{irq}/smp_affinity_list", "0-7" if irq else "0")
        (node.paths.proc / f"irq/{irq}/eth0").mkdir()

    found = find_intruders(done, node.paths.proc)
    assert [
        (each.kind, each.owner, each.cpus, each.count, each.names[0], each.more_names) for each in found.groups
    ] == [
        ("pod", "team/web/app", own, 1, "nginx", 0),
        ("host", "system.slice/agent.service", own, 2, "agent\\xff", 0),
        ("kernel", "per-CPU", str(first), 2, "kworker", 0),
        ("kernel", "unbound", own, 1, "kswapd", 0),
        ("irq", "unbound", own, 11, "10:eth0", 3),
    ]
    assert found.notes == []


def test_says_what_it_cannot_see(node):
    irqs, processes = find_intruders(node.run(), node.paths.proc).notes
    assert "IRQs cannot be read" in irqs
    assert "PID namespace" in processes
