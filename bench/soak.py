"""200,000 turns with default settings: what the daemon holds should level off."""

import os
import time

import psutil

from bench import rig
from bench.rig import JSONL_ECHO, Ours

TURNS = 200_000


def run():
    rig.print_header(
        "Turns", "Seconds", "Memory (PSS, MiB)", "Descriptors", "Threads", "Store (MiB)", "Logs (MiB)"
    )
    with rig.scratch_host("--no-record-requests") as host:
        Ours(host, 8, JSONL_ECHO)
        for name in ("agent8", "agent9"):
            host.add_agent(name, ["cat"])
        host.start()
        daemon, began = psutil.Process(host.process.pid), time.monotonic()
        for done in range(500, TURNS + 1, 500):
            asked = host.ax.say_many(
                [f"@{name} item {done} {each}" for each in range(50) for name in host.agents]
            )
            for row in asked[-10:]:
                host.answer(row["id"], 120)
            if done % 20_000 == 0:
                sizes = [folder_mib(host.paths.state_dir), folder_mib(host.paths.logs_dir)]
                memory = daemon.memory_full_info().pss / 2**20
                rig.print_row(
                    done, time.monotonic() - began, memory, daemon.num_fds(), daemon.num_threads(), *sizes
                )
        assert sum(host.wait_agent(name, unposted=0)["outcomes"]["answered"] for name in host.agents) == TURNS


def folder_mib(folder):
    return sum(entry.stat().st_size for entry in os.scandir(folder)) / 2**20
