"""Starts processes that dodge a simple kill in each known way, records them all, and waits."""

import os
import signal
import sys
import time

signal.signal(signal.SIGTERM, signal.SIG_IGN)


def record():
    with open("pids", "a") as pids:
        pids.write(f"{os.getpid()}\n")


def escape(*, new_session=False, orphan=False, bare=False, forking=False):
    if os.fork():
        return
    if new_session:
        os.setsid()
    if orphan and os.fork():
        os._exit(0)
    record()
    if bare:
        os.closerange(0, 3)
        os.execve("/bin/sleep", ["sleep", "120"], {})
    for _ in range(20_000 if forking else 0):  # a new pid and session every few milliseconds
        time.sleep(0.002)
        with open("pulse", "a") as pulse:
            pulse.write(".")
        if os.fork():
            os._exit(0)
        os.setsid()
    time.sleep(120)
    os._exit(0)


escape()
escape(new_session=True)
escape(orphan=True, bare=True)
escape(new_session=True, orphan=True)
if "portable" not in sys.argv:
    escape(new_session=True, orphan=True, bare=True)
    escape(new_session=True, orphan=True, forking=True)
record()
time.sleep(120)
