"""`add`, `login` and `remove`."""

import argparse
import asyncio
import contextlib
import getpass
import os
import shlex
import sys

from axsupervisor.ax.credentials import Credentials
from axsupervisor.ax.device_login import device_login
from axsupervisor.ax.errors import NeedsLogin
from axsupervisor.ax.http import Http
from axsupervisor.ax.pacer import Pacer
from axsupervisor.cli.connect import open_http
from axsupervisor.cli.output import say
from axsupervisor.cli.typed_command import anchor_command, program_words
from axsupervisor.core.config import AgentSpec, Config
from axsupervisor.core.errors import NotRunning, Problem, UsageError
from axsupervisor.core.names import agent_name, fold_name, suggestion
from axsupervisor.core.secrets import Secrets
from axsupervisor.core.tokens import Pat, TokenProblem, parse_token_file
from axsupervisor.host.agent_setup import resolve_setup
from axsupervisor.host.config_editor import ConfigEditor
from axsupervisor.host.control_client import ask
from axsupervisor.host.paths import Paths, find_paths
from axsupervisor.host.token_file import TokenFile

START_ADVICE = "Start the daemon with `axsupervisor run`, or as a service with `axsupervisor install`."


def add(args: argparse.Namespace) -> int:
    paths = find_paths()
    try:
        name = agent_name(args.name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not "".join(args.program).strip() and args.protocol not in ("claude", "codex"):
        raise UsageError(f"say what to run: axsupervisor add {name} -- COMMAND…")
    editor = ConfigEditor(paths)
    if name in editor.original.agents:
        raise Problem(
            f"{name} is already in {paths.config_file}; edit it there, or run `axsupervisor remove {name}`"
        )
    editor.use_server(args.base_url)
    editor.add_agent(name, _settings(args))
    config = editor.result()
    spec = config.agents[name]
    setup = resolve_setup(spec, paths)
    setup.find_program(setup.argv(spec.command)[0])
    token_file = TokenFile(spec, paths)
    # A login that `remove` kept is for the server of that time.
    may_reuse = bool(args.token_file) or config.base_url == editor.original.base_url
    if may_reuse and not args.pat and _holds_token(token_file):
        say(f"Using the token in {token_file.path}.")
    elif not args.no_login:
        asyncio.run(_sign_in(config, spec, paths, with_pat=args.pat))
    editor.save()
    say(f"Added {name} to {paths.config_file}.")
    say(f"It runs `{shlex.join(spec.command)}` in {setup.workdir}.")
    say(f'Test that with `axsupervisor try {name} "hello"`.')
    if not os.path.exists(token_file.path):
        say(f"It is not signed in yet; run `axsupervisor login {name}`.")
    if spec.allow_from is None:
        say("Everyone in its aX space can wake it; set allow_from to limit that.")
    if not tell_daemon(paths):
        say(START_ADVICE)
    return 0


def _holds_token(file: TokenFile) -> bool:
    """Raises Problem for a file that holds something else, since signing in would overwrite it."""
    if not os.path.exists(file.path) or not os.path.getsize(file.path):
        return False
    try:
        file.read()
    except TokenProblem as problem:
        # The usual fixes are for an agent that is configured already.
        if "agent_id" in problem.fix:
            raise UsageError(f"{problem.cause}; add --agent-id ID") from None
        if "axsupervisor login" in problem.fix:
            raise Problem(f"{problem.cause}; move it away, or give another --token-file") from None
        raise
    return True


def _settings(args: argparse.Namespace) -> dict[str, object]:
    workdir = os.path.abspath(os.path.expanduser(args.workdir)) if args.workdir else None
    allow_from = [who.strip() for typed in args.allow_from or () for who in typed.split(",")]
    settings = {
        "command": anchor_command(program_words(args.program), workdir),
        "protocol": args.protocol,
        "workdir": workdir,
        "mode": args.mode,
        "allow_from": allow_from,
        "token_file": args.token_file and os.path.abspath(os.path.expanduser(args.token_file)),
        "agent_id": args.agent_id,
    }
    return {key: value for key, value in settings.items() if value}


def login(args: argparse.Namespace) -> int:
    paths = find_paths()
    editor = ConfigEditor(paths)
    name = configured_name(editor.original, args.name, paths)
    if args.agent_id:
        editor.change_agent(name, "agent_id", args.agent_id)
    config = editor.result()
    asyncio.run(_sign_in(config, config.agents[name], paths, with_pat=args.pat))
    if args.agent_id:
        editor.save()
    tell_daemon(paths)
    return 0


def remove(args: argparse.Namespace) -> int:
    paths = find_paths()
    editor = ConfigEditor(paths)
    name = configured_name(editor.original, args.name, paths)
    token_path = TokenFile(editor.original.agents[name], paths).path
    editor.remove_agent(name)
    editor.save()
    say(f"Removed {name} from {paths.config_file}. Its queue and its working folder are kept.")
    tell_daemon(paths)
    if os.path.exists(token_path):
        if args.keep_token or token_path != paths.default_token_file(name):
            say(f"Its token stays in {token_path}.")
        else:
            os.unlink(token_path)
            say("Deleted its login. The agent itself still exists in aX.")
    return 0


def configured_name(config: Config, written: str, paths: Paths) -> str:
    if (name := fold_name(written)) in config.agents:
        return name
    advice = suggestion(name, list(config.agents)) or f"; it has {', '.join(config.agents) or 'none yet'}"
    raise UsageError(f'there is no agent "{name}" in {paths.config_file}{advice}')


def tell_daemon(paths: Paths) -> bool:
    with contextlib.suppress(NotRunning):
        ask(paths, "reload", 30)
        return True
    return False


async def _sign_in(config: Config, spec: AgentSpec, paths: Paths, *, with_pat: bool) -> None:
    if spec.token_credential:
        raise Problem(
            f"{spec.name} takes its token from the systemd credential {spec.token_credential}; change that"
        )
    file = TokenFile(spec, paths)
    file.prove_writable()
    async with open_http(config, paths) as http:
        if with_pat:
            pat = _read_pat(spec)
            handle = await _prove_pat(pat, spec, http)
            file.store(pat)
        else:
            handle = spec.name
            file.store(await device_login(http, spec.name, _show_code))
    say(f"Signed in as @{handle}; the token is in {file.path}.")


async def _prove_pat(pat: Pat, spec: AgentSpec, http: Http) -> str:
    """The handle that aX knows the agent by."""
    credentials = Credentials(spec, _Untried(pat), http, Pacer(enabled=False), Secrets())
    try:
        await credentials.bearer()
    except NeedsLogin as refusal:
        raise Problem(f"{refusal.cause}; check the token and --agent-id, or leave out --pat") from None
    return credentials.claims.get("agent_name", spec.name)


def _show_code(url: str, code: str) -> None:
    say(f"Open {url}")
    say(f"and approve the code {code}. The agent joins the space that you have selected in aX. Waiting…")
    sys.stdout.flush()


def _read_pat(spec: AgentSpec) -> Pat:
    if not spec.agent_id:
        raise UsageError("a personal access token needs the agent's id; add --agent-id ID")
    typed = (
        getpass.getpass("Personal access token: ").encode()
        if sys.stdin.isatty()
        else sys.stdin.buffer.read(2**16)
    )
    try:
        token = parse_token_file(typed)
    except ValueError as error:
        raise Problem(f"the input {error}") from None
    if not isinstance(token, Pat):
        raise Problem("the input is OAuth JSON, not a personal access token; use `axsupervisor import`")
    return token


class _Untried:
    """A token that reaches the token file only once aX has accepted it."""

    def __init__(self, pat: Pat) -> None:
        self._pat = pat

    def read(self) -> Pat:
        return self._pat

    def signature(self) -> object:
        return self._pat

    def write(self, data: bytes) -> None:
        raise AssertionError("a personal access token is never rewritten")

    def prove_writable(self) -> None:
        self.write(b"")
