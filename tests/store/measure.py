"""The daemon on an empty store and on one with a million mentions: `python -m tests.store.measure`."""

import contextlib
import io
import os
import sqlite3
import statistics
import time
import uuid

from axsupervisor.sandbox.server import Options, running
from tests.harness import JSONL, Host


def fill(path, rows):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA cache_size=-200000")
        sent_at, job = connection.execute("SELECT sent_at, job FROM mentions").fetchone()
        connection.executemany(
            "INSERT INTO mentions (message_id, agent, state, sent_at, job) VALUES (?, 'scout', ?, ?, ?)",
            ((str(uuid.uuid4()), "answered" if row % 10 else "dropped", sent_at, job) for row in range(rows)),
        )


def seconds(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def measure(stack, sizes):
    """The hosts take turns, so that both meet the same load on the machine."""
    hosts, results = {}, {rows: {"start": [], "mention to reply": [], "status": []} for rows in sizes}
    for rows in sizes:
        ax = stack.enter_context(running(Options(rate_limits=False)))
        hosts[rows] = host = stack.enter_context(contextlib.closing(Host(ax)))
        host.settings["history_limit"] = 2 * max(sizes)
        host.add_agent("scout", JSONL)
        host.start().ask("@scout first")
        host.stop()
        fill(host.paths.store, rows)
    for _ in range(5):
        for rows, host in hosts.items():
            results[rows]["start"].append(seconds(host.start))
        for _ in range(200):
            for rows, host in hosts.items():
                results[rows]["mention to reply"].append(seconds(host.ask, "@scout hello"))
                results[rows]["status"].append(seconds(host.status))
        for host in hosts.values():
            host.stop()
    return [
        f"{rows:>9,} rows, {os.path.getsize(hosts[rows].paths.store) / 2**20:4.0f} MiB, medians: "
        + ", ".join(f"{what} {statistics.median(times) * 1000:.1f} ms" for what, times in timings.items())
        for rows, timings in results.items()
    ]


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()), contextlib.ExitStack() as resources:
        lines = measure(resources, (0, 1_000_000))
    print(*lines, sep="\n")
