"""The edges and limits that all of a host's agents share."""

import glob
import sqlite3
from collections.abc import Callable
from functools import partial

from axsupervisor.ax.http import Http
from axsupervisor.ax.pacer import Pacer
from axsupervisor.core.config import Config
from axsupervisor.core.right_of_way import RightOfWay
from axsupervisor.core.secrets import Secrets
from axsupervisor.core.server_clock import ServerClock
from axsupervisor.daemon.alerts import AlertHook
from axsupervisor.daemon.incidents import Incidents, Key
from axsupervisor.daemon.slots import Slots
from axsupervisor.daemon.tasks import Tasks
from axsupervisor.host.clock import AwakeClock
from axsupervisor.host.config_file import ca_path
from axsupervisor.host.markers import LocalSwitches
from axsupervisor.host.paths import Paths
from axsupervisor.host.process import Processes
from axsupervisor.store.mailbox import Mailbox
from axsupervisor.store.schema import Corrupt, is_corruption, set_aside

ROUND_S = 4  # the tick comes every second, but looks at an agent at rest only this often


class Shared:
    def __init__(
        self,
        paths: Paths,
        config: Config,
        secrets: Secrets,
        processes: Processes,
        *,
        on_resume: Callable[[float], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self.paths = paths
        self.config = config
        self.secrets = secrets
        self.processes = processes
        self.tasks = Tasks(on_error)
        self.slots = Slots(config.max_concurrent_turns)
        self.right_of_way = RightOfWay()
        self.awake = AwakeClock(on_resume)
        self.local_switches = LocalSwitches(paths)
        self.local_agent_ids: dict[str, str] = {}  # to the name that holds each
        self.draining = False
        try:
            self.mailbox = Mailbox(paths.store, self.on_store_result)
        except Corrupt:
            set_aside(paths.store)
            self.mailbox = Mailbox(paths.store, self.on_store_result)
        note, save_note = self.mailbox.history.note, self.mailbox.save_note
        self.emergency_reason = note("emergency_stop", str)
        self.emergency_tried = False  # since the daemon started or the host woke
        self.http = Http(
            config.base_url, ca_path(config, paths), ServerClock(note("clock_offset", float) or 0.0)
        )
        self.pacer = Pacer(
            enabled=config.pace,
            load=lambda key: note(f"pace:{key}", tuple[float, list[float]]),
            save=lambda key, saved: save_note(f"pace:{key}", saved),
        )
        self.alerts = AlertHook(self)
        self.incidents = Incidents(
            note("alerted", set[Key]) or set(), partial(save_note, "alerted"), self.alerts.send
        )
        self.check_for_lost_stores()

    def on_store_result(self, error: sqlite3.Error | None) -> None:
        if error is None:
            self.incidents.clear("", "store_failing")
        elif is_corruption(error):
            self.tasks.on_error(error)
        else:
            message = f"cannot write to {self.paths.store} ({error}), so no turn starts; switches still work"
            fix = "free disk space, mend the disk's permissions, or close any program that has locked it"
            self.incidents.report("", "store_failing", message, fix)

    def check_for_lost_stores(self) -> None:
        if found := sorted(glob.glob(f"{glob.escape(self.paths.store)}.corrupt-*[0-9]")):
            message = (
                f"the store was corrupt and is set aside as {found[-1]}; mentions queued in it will not run"
            )
            self.incidents.report(
                "", "store_corrupt", message, "check the disk, then move or delete that file"
            )
        else:
            self.incidents.clear("", "store_corrupt")
