"""axsupervisor beside `axctl listen --exec` and `axctl gateway run`."""

import time
from statistics import median

from bench import rig
from bench.rig import JSONL_ECHO, PYTHON_ECHO, Gateway, Listen, Ours

IDLE_S = 60  # three rounds of heartbeats, and one sweep for missed messages


def latency(product):
    with rig.running(product):
        return median(rig.latencies_ms(product.ax))


def burst(product):
    ax, rounds = product.ax, []
    with rig.running(product):
        for _ in range(5):
            asked = ax.say_many([f"@{name} item {number}" for number in range(20) for name in rig.names(10)])
            last = max(ax.wait_replies(row["id"], timeout_s=60)[0]["time"] for row in reversed(asked))
            rounds.append((last - asked[0]["time"]) * 1000 / len(asked))
            time.sleep(0.5)
    return median(rounds)


def fifty_agents(product):
    starts = []
    for _ in range(0 if product.label == Listen.label else 4):  # it is far the slowest to start
        with rig.running(product) as (_, start_s):
            starts.append(start_s)
    with rig.running(product) as (processes, start_s):
        time.sleep(5)
        before = rig.cpu_s(processes)
        time.sleep(IDLE_S)
        idle_share = (rig.cpu_s(processes) - before) / IDLE_S
        memory = sum(each.memory_full_info().pss for each in processes) / 2**20
        before, began = rig.cpu_s(processes), time.monotonic()
        for number in range(500):
            product.ax.say(f"chatter {number} that is for none of the agents")
            time.sleep(0.02)
        time.sleep(2)
        busy_s = rig.cpu_s(processes) - before - idle_share * (time.monotonic() - began)
        host = product.host
        status = product.status_command and rig.command_ms(
            product.status_command, host.env, cwd=host.user_home
        )
    return median([*starts, start_s]) * 1000, memory, idle_share * 100, busy_s * 1000 / 500, status


def measure(how, kind, *args, **settings):
    with rig.scratch_host() as host:
        return how(kind(host, *args, **settings))


def report(label, target, ours, *peers):
    ratio = min(peer for peer in peers if peer is not None) / ours
    rig.print_row(label, ours, *peers, f"{ratio:.1f}x", f"{target}x{'' if ratio >= target else ', missed'}")


def run():
    rig.print_header("Measure", Ours.label, Listen.label, Gateway.label, "Against the best peer", "Target")

    def peers(how, *args):
        return [measure(how, kind, *args) for kind in (Listen, Gateway)]

    python_peers = peers(latency, 1, PYTHON_ECHO)
    report("Mention to reply, Python agent (ms)", 5, measure(latency, Ours, 1, JSONL_ECHO), *python_peers)
    prestarted = measure(latency, Ours, 1, PYTHON_ECHO, prestart=True)
    report("The same with a plain stdin script and `prestart` (ms)", 4, prestarted, *python_peers)
    with rig.c_echo() as program:
        ours = measure(latency, Ours, 1, program)
        report("The same with a C program, a process per turn (ms)", 1, ours, *peers(latency, 1, program))
    ours = measure(burst, Ours, 10, JSONL_ECHO)
    report("Burst, 10 Python agents x 20 mentions (ms per reply)", 5, ours, *peers(burst, 10, PYTHON_ECHO))
    columns = [measure(fifty_agents, kind, 50, PYTHON_ECHO) for kind in (Ours, Listen, Gateway)]
    rows = {
        "start until all listen (ms)": 4,
        "the supervisor's own memory (PSS, MiB)": 2.5,
        "idle CPU (% of a core)": 2,
        "CPU per message that addresses none of them (ms)": 15,
        "`status --json` (ms)": 10,
    }
    for (label, target), *figures in zip(rows.items(), *columns, strict=True):
        report(f"50 agents: {label}", target, *figures)
