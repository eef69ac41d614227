"""From an agent's settings to a process that can be started, and the adapter that speaks to it."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from axsupervisor.core.allowed_hosts import Host
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.model import Identity
from axsupervisor.core.secrets import Secrets
from axsupervisor.host.agent_setup import AgentSetup, prepare_setup
from axsupervisor.host.confine.confiner import Confiner
from axsupervisor.host.paths import Paths
from axsupervisor.host.process import Command
from axsupervisor.host.stamps import Stamps
from axsupervisor.protocols.base import Adapter, Lifetime, Setting, Turn
from axsupervisor.protocols.registry import adapter_class


class Start(NamedTuple):
    adapter: Adapter
    command: Command
    stamps: Stamps | None  # of the files behind a process that waits for its prompt


class Program:
    def __init__(self, spec: AgentSpec, paths: Paths, secrets: Secrets, confiner: Confiner) -> None:
        self.spec = spec
        self._paths = paths
        self._secrets = secrets
        self._confiner = confiner
        self._adapter_class = adapter_class(spec.protocol)
        self.lifetime = self._adapter_class.lifetime(spec)
        self.starts_ahead = self.lifetime in (Lifetime.RESIDENT, Lifetime.STANDBY)
        self.takes_follow_ups = self._adapter_class.TAKES_FOLLOW_UPS
        self.has_spares = (
            self._adapter_class.HAS_SPARES and not self.starts_ahead and spec.workspace == "shared"
        )
        self._setup: AgentSetup | None = None

    @property
    def workdir(self) -> str:
        """Raises Problem."""
        return self._prepare().workdir

    def running(self, command: tuple[str, ...]) -> Program:
        """Another command, with this agent's user, environment and confinement."""
        spec = replace(self.spec, command=command, protocol="text", prestart=False)
        return Program(spec, self._paths, self._secrets, self._confiner)

    def check(self) -> None:
        """Raises Problem if the process could not be started."""
        setup = self._prepare()
        setup.find_program(setup.argv(self.spec.command)[0])
        setup.check_workspace(self.spec)
        self._confiner.check(self.spec, setup)

    def is_stale(self, start: Start) -> bool:
        """Whether a process that is kept has old code, or can see what has been hidden since."""
        if start.stamps and not start.stamps.are_current():
            return True
        confinement = start.command.confinement
        return bool(
            confinement and self._setup and self._confiner.is_outdated(confinement, self.spec, self._setup)
        )

    def start_for(
        self,
        identity: Identity | None,
        turn: Turn | None,
        outbox: str,
        on_refused: Callable[[Host], None],
        spare_usd: float | None = None,
    ) -> Start:
        """With `spare_usd`, what is left of the budget, it is a spare. Raises Problem."""
        setup = self._prepare()
        spec = replace(self.spec, command=setup.argv(self.spec.command))
        handle, agent_id = (
            (identity.handle, identity.agent_id) if identity else (spec.name, spec.agent_id or "")
        )
        folder = f"{self._paths.attachments_dir}/{spec.name}"
        workdir = (turn and turn.workdir) or setup.workdir
        adapter = self._adapter_class(
            Setting(spec, handle, agent_id, workdir, setup.env, folder, self._secrets.redact, outbox)
        )
        launch = adapter.launch(turn) if spare_usd is None else adapter.launch_spare(spare_usd)
        env = {
            **setup.env,
            "AX_AGENT_NAME": handle,
            "AX_AGENT_ID": agent_id,
            "AX_OUTBOX": outbox,
            **launch.env,
        }
        will_wait = turn is None and self.lifetime is Lifetime.STANDBY
        executable = setup.find_program(launch.argv[0])
        confinement = self._confiner.confine(self.spec, setup, on_refused)
        home = {**env, **(confinement.env if confinement else {})}.get("HOME", "")
        is_early = will_wait or spare_usd is not None
        stamps = Stamps((*setup.sources(spec), *launch.reads), home) if is_early else None
        # The daemon can die between a start and its prompt, however soon that follows.
        reads_to_eof = self.lifetime in (Lifetime.ONE_TURN, Lifetime.STANDBY)
        command = Command(executable, launch.argv, env, workdir, setup.account, reads_to_eof, confinement)
        return Start(adapter, command, stamps)

    def _prepare(self) -> AgentSetup:
        if self._setup is None or not self._setup.is_current():
            self._setup = prepare_setup(self.spec, self._paths)
            for secret in self._setup.secrets():
                self._secrets.add(secret)
        return self._setup
