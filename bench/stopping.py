"""From a switch to the last of an agent's processes being gone."""

import os
import random
import select
import time
from itertools import product
from statistics import median

from bench import rig
from tests.harness import wait_for

# Five processes: one ignores SIGTERM, one has its own session, and one is an orphan with no environment.
TREE = """
sleep 600 & echo $! >> pids
sh -c 'trap "" TERM; exec sleep 600' & echo $! >> pids
setsid sleep 600 & echo $! >> pids
(setsid env -i sleep 600 & echo $! >> pids)
echo $$ >> pids; wait
"""
# In a turn that never ends, and writing a line to its log ten times a second.
BUSY = ["bash", "-c", "exec 3<> <(:); while :; do echo working >&2; read -t 0.1 -u 3; done"]


def stop_ms(host, switch_on, switch_off):
    pids = host.workdir("target") / "pids"
    pids.write_text("")
    host.say("@target work")
    wait_for(lambda: len(pids.read_text().split()) == 5)
    exits = [os.pidfd_open(int(pid)) for pid in pids.read_text().split()]
    time.sleep(random.uniform(0.02, 1.0 if switch_on.__name__ == "backend" else 0.05))
    began = time.perf_counter()
    switch_on()
    for descriptor in exits:
        ended = select.poll()
        ended.register(descriptor)
        assert ended.poll(20_000)
    elapsed = time.perf_counter() - began
    for descriptor in exits:
        os.close(descriptor)
    host.wait_agent("target", state="disabled")
    switch_off()
    host.wait_agent("target", state="idle")
    return elapsed * 1000


def run():
    rig.print_header("Switch", "Other agents, all busy", "Containment", "Trials", "Median (ms)", "p99 (ms)")
    for containment, others in product(rig.containments(), (0, 200)):
        with rig.scratch_host() as host:
            host.env |= containment
            measure(host, others)


def measure(host, others):
    host.settings |= {"max_concurrent_turns": 256, "drain_timeout": 0}
    host.add_agent("target", ["sh", "-c", TREE])
    for name in rig.names(others):
        host.add_agent(name, BUSY)
    host.start()
    host.ax.say_many([f"@{name} work" for name in rig.names(others)])
    wait_for(lambda: sum(bool(each["pid"]) for each in host.status()["agents"]) == others, 60)
    marker, env_file = host.home / "disabled.target", host.home / "axsupervisor.env"

    def backend():
        host.ax.control("target", disabled=True)

    kind = host.status()["daemon"]["containment"]
    for label, trials, switch_on, switch_off in (
        ("Marker", 200, marker.touch, marker.unlink),
        (
            "Env file",
            100,
            lambda: env_file.write_text("AXSUPERVISOR_DISABLED_AGENTS=target\n"),
            env_file.unlink,
        ),
        ("aX control", 12, backend, lambda: host.ax.control("target", disabled=False)),
    ):
        samples = [stop_ms(host, switch_on, switch_off) for _ in range(trials)]
        rig.print_row(label, others, kind, trials, median(samples), rig.p99(samples))
    if others:
        pids = [each["pid"] for each in host.status()["agents"] if each["pid"]]
        exits = [os.pidfd_open(pid) for pid in pids]
        began = time.perf_counter()
        (host.home / "disabled").touch()
        for descriptor in exits:
            select.select([descriptor], [], [], 20)
        rig.print_row("Marker for all of them", others, kind, 1, (time.perf_counter() - began) * 1000, None)
