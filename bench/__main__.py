"""`python -m bench [PART...]`. Needs Linux, a C compiler, and an otherwise idle machine."""

import compileall
import os
import platform
import sys
from importlib import import_module

import axsupervisor

PARTS = ("peers", "stopping", "scale", "soak")

chosen = sys.argv[1:] or PARTS[:2]
if not set(chosen) <= set(PARTS):
    sys.exit(f"the parts are {', '.join(PARTS)}")
compileall.compile_dir(axsupervisor.__path__[0], quiet=1)  # as pip does for the peers
with open("/proc/cpuinfo") as cpus:
    model = next(
        (line.partition(":")[2].strip() for line in cpus if "model name" in line), platform.machine()
    )
kernel = platform.release().partition("-")[0]
print(f"{os.cpu_count()} cores, {model}, Linux {kernel}, Python {platform.python_version()}")
for part in chosen:
    import_module(f"bench.{part}").run()
