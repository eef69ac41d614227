"""Decides how each agent is confined on this host. The daemon and the commands all ask here."""

import asyncio
import os
import time
from collections.abc import Callable

from axsupervisor.core.allowed_hosts import AllowedHosts, Host
from axsupervisor.core.config import AgentSpec, Config
from axsupervisor.core.confinement import Access, Standing
from axsupervisor.core.errors import Problem
from axsupervisor.host.accounts import Account, find_account, give_to
from axsupervisor.host.agent_setup import AgentSetup
from axsupervisor.host.confine.agent_view import Plan, needs_method, own_folders, own_home, plan_agent
from axsupervisor.host.confine.codex_profile import CodexProfile, has_own_sandbox
from axsupervisor.host.confine.confinement import Confinement, Network
from axsupervisor.host.confine.probe import NOBODY, Offer, probe
from axsupervisor.host.confine.survey import Survey
from axsupervisor.host.confine.wrapped import Method
from axsupervisor.host.containment import best_containment
from axsupervisor.host.files import make_directory
from axsupervisor.host.paths import CONFINED_VARIABLE, Paths
from axsupervisor.host.process import Processes
from axsupervisor.host.system import SYSTEM

_PROBE_AGAIN_S = 10.0  # after a probe that found nothing, so that installing a method needs no restart
_RECENT_S = 0.9  # so that one look at the disk serves every agent in a tick


def passing_processes(paths: Paths) -> Processes:
    """For a command. They are tagged apart, so that no daemon and no other command takes them for its own."""
    return Processes(best_containment(f"{paths.data_dir}/command-{os.getpid()}", use_cgroup=False))


class Confiner:
    def __init__(self, paths: Paths, processes: Processes, config: Callable[[], Config]) -> None:
        self._config = config
        self._paths = paths
        self._processes = processes
        self._probing = asyncio.Lock()
        self._offers: dict[int, tuple[Offer, float]] = {}
        self._surveys: dict[int, tuple[Survey, float]] = {}
        self._plans: dict[str, tuple[object, Plan]] = {}  # each with what it was made from

    def offer(self, account: Account) -> Offer | None:
        return self._offers[account.uid][0] if account.uid in self._offers else None

    def needs_probe(self, spec: AgentSpec) -> bool:
        """A method that has once passed is never given up for a weaker one. Raises Problem."""
        account = find_account(spec.user)
        offer, probed_at = self._offers.get(account.uid, (None, 0.0))
        is_due = not offer or (not offer.method and time.monotonic() - probed_at > _PROBE_AGAIN_S)
        return is_due and needs_method(spec, account)

    async def probe(self, spec: AgentSpec) -> None:
        """Must finish before the agent's first `confine`. Raises Problem."""
        async with self._probing:
            if self.needs_probe(spec):
                account = find_account(spec.user)
                self._offers[account.uid] = await probe(self._processes, account), time.monotonic()

    def standing(self, spec: AgentSpec) -> Standing:
        """Reads no file but the host's list of users."""
        try:
            if needs_method(spec, account := find_account(spec.user)) and not self.offer(account):
                return Standing("unknown")
            if not (method := self.program_method(spec)):
                return Standing(spec.confine, None if spec.confine == "off" else f"user {spec.user}")
        except Problem:
            return Standing("none")
        ways = (*method.open_ways(), *(self._plans[spec.name][1].open if spec.name in self._plans else ()))
        return Standing("partial" if ways else spec.confine, method.label(), ways)

    def program_method(self, spec: AgentSpec) -> Method | None:
        """None where it needs none. Raises Problem if this host has no way to confine it."""
        account = find_account(spec.user)
        if not needs_method(spec, account):
            return None
        return self._method(spec, account, brings_sandbox=_brings_sandbox(spec))

    def check(self, spec: AgentSpec, setup: AgentSetup) -> None:
        """Raises Problem if `confine` would, as far as is known without a probe."""
        if not self.needs_probe(spec) and self.program_method(spec):
            self._plan(spec, setup, _RECENT_S)

    def confine(
        self,
        spec: AgentSpec,
        setup: AgentSetup,
        on_refused: Callable[[Host], None],
        *,
        for_program: bool = True,
    ) -> Confinement | None:
        """For a process that is about to start: its own program, or any other. Raises Problem."""
        if not needs_method(spec, setup.account):
            return None
        method = self._method(spec, setup.account, brings_sandbox=for_program and _brings_sandbox(spec))
        plan = self._plan(spec, setup, 0.0)
        network, env = None, {CONFINED_VARIABLE: "1"}
        if spec.confine == "strict":
            network = Network(AllowedHosts(spec.protocol, spec.allow_hosts), on_refused)
            own = {"HOME": own_home(spec, self._paths), "TMPDIR": "/tmp"}
            env |= {name: value for name, value in own.items() if name not in {*spec.env, *setup.private_env}}
        inner_id = NOBODY if setup.account.uid == 0 and _brings_sandbox(spec) else None
        return Confinement(method, plan.view, network, env, inner_id, masks=plan.masks)

    def is_outdated(self, confinement: Confinement, spec: AgentSpec, setup: AgentSetup) -> bool:
        """Whether something to hide has appeared since, or been replaced, which takes its mask away."""
        try:
            return not self._plan(spec, setup, _RECENT_S).masks <= confinement.masks
        except Problem:
            return True

    def _plan(self, spec: AgentSpec, setup: AgentSetup, max_age_s: float) -> Plan:
        survey = self._survey(setup.account, max_age_s)
        sources, plan = self._plans.get(spec.name, (None, None))
        if not (plan and sources == (survey, spec, setup) and plan.disk.is_current()):
            _make_own_folders(spec, setup.account, self._paths)
            plan = plan_agent(spec, setup, self._paths, survey)
            self._plans[spec.name] = (survey, spec, setup), plan
        return plan

    def _survey(self, account: Account, max_age_s: float) -> Survey:
        now, config = time.monotonic(), self._config()
        survey, checked_at = self._surveys.get(account.uid, (None, 0.0))
        if survey and survey.config is config and now - checked_at < max_age_s:
            return survey
        if not (survey and survey.config is config and survey.disk.is_current()):
            survey = Survey(self._paths, config, account)
        self._surveys[account.uid] = survey, now
        return survey

    def _method(self, spec: AgentSpec, account: Account, *, brings_sandbox: bool) -> Method:
        if not (offer := self.offer(account)):
            raise Problem("it is not yet known how this host can confine it", "wait a moment")
        if not offer.method:
            raise _no_method(offer, 'or set confine = "off"')
        if spec.confine == "strict" and not offer.method.has_namespaces:
            raise _no_method(offer, 'or set confine = "standard"', 'as "strict" needs')
        if spec.confine != "strict" and brings_sandbox and not offer.nests:
            return CodexProfile()
        return offer.method


def _make_own_folders(spec: AgentSpec, account: Account, paths: Paths) -> None:
    for folder, access in own_folders(spec, paths).items():
        try:
            make_directory(folder, 0o700 if access is Access.WRITE else 0o711)
            if access is Access.WRITE:
                give_to(account, folder)
        except OSError as error:
            raise Problem(f"cannot create its folder {folder}: {error.strerror}") from None


def _brings_sandbox(spec: AgentSpec) -> bool:
    return spec.protocol == "codex" and has_own_sandbox(spec.command)


def namespaces_advice() -> str:
    """What gives this host namespaces."""
    if not SYSTEM.is_linux:
        return "run it on Linux"
    if os.path.exists("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"):
        return "install bubblewrap and load AppArmor's bwrap-userns-restrict profile"
    return "install bubblewrap and allow user namespaces"


def _no_method(offer: Offer, other_way: str, how: str = "at all") -> Problem:
    reasons = ", ".join(offer.passed_over) or f"{offer.label} has no namespaces"
    return Problem(f"this host cannot confine it {how} ({reasons})", f"{namespaces_advice()}, {other_way}")
