"""What confinement must leave as it was."""

import os
import shutil
import signal

import psutil
import pytest

from tests.e2e.confine.scene import METHODS, PYTHON, WITH_NAMESPACES
from tests.harness import SHELL, is_alive, wait_for

each_method = pytest.mark.parametrize("method", METHODS)
with_namespaces = pytest.mark.parametrize("method", WITH_NAMESPACES)


@each_method
def test_it_commits_and_uses_what_it_is_given(scene, method):
    scene.file(".ssh/id_test", "a key")
    scene.file(".aws/credentials", "another")
    scene.file("project/.env", "COLOUR=green")
    scene.add_agent("scout", SHELL, workdir="~/project", env_file="~/project/.env", allow_read=["~/.ssh"])
    scene.start_with(method)
    commit = "git init -q . && git -c user.name=a -c user.email=a@b commit -qm first --allow-empty"
    assert scene.run("scout", f"{commit} && git log --format=%s").endswith("first")
    assert scene.run("scout", "cat ~/.ssh/id_test; echo; cat .env") == "a key\nCOLOUR=green"
    assert "another" not in scene.run("scout", "cat ~/.aws/credentials; echo x >> ~/.ssh/id_test")
    assert (scene.user_home / ".ssh/id_test").read_text() == "a key"


@each_method
def test_a_workdir_inside_the_config_directory_is_writable(scene, method):
    (scene.home / "bots").mkdir()
    scene.add_agent("scout", SHELL, workdir="bots")
    scene.start_with(method).run("scout", "touch made ../made")
    assert (scene.home / "bots/made").exists() and not (scene.home / "made").exists()


@with_namespaces
def test_files_are_made_and_renamed_all_over_the_home(scene, method):
    scene.add_agent("scout", SHELL)
    scene.start_with(method)
    moves = "import os; os.rename('new', '.config/new'); os.rename('.config/new', 'newer')"
    assert scene.run("scout", f'cd && touch new && {PYTHON} -c "{moves}"') == ""
    assert (scene.user_home / "newer").exists()


@with_namespaces
def test_a_hidden_credential_seems_empty_so_that_programs_go_on(scene, method):
    scene.file(".netrc", "machine example.invalid password dummy")
    scene.add_agent("scout", SHELL)
    scene.start_with(method)
    assert scene.run("scout", "cat ~/.netrc; echo x > ~/.netrc; echo y > ~/.ssh/known_hosts") == ""
    assert "dummy" in (scene.user_home / ".netrc").read_text() and not any(
        (scene.user_home / ".ssh").iterdir()
    )


@with_namespaces
def test_a_programs_own_sandbox_starts_inside(scene, method):
    if not shutil.which("bwrap"):
        pytest.skip("there is no bubblewrap to nest")
    scene.add_agent("scout", SHELL)
    scene.start_with(method)
    sandbox = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc"
    assert scene.run("scout", f"{sandbox} sh -c 'echo in; cat {scene.token_file('scout')} 2>&-'") == "in"


@each_method
def test_it_inherits_only_its_inputs_anchor_and_no_ignored_signal(scene, method):
    look = (
        "import os\n"
        "import stat\n"
        "held = [fd for fd in range(3, 200) if os.path.exists(f'/dev/fd/{fd}')]\n"
        "print(len(held) <= 1 and all(stat.S_ISSOCK(os.fstat(fd).st_mode) for fd in held))\n"
        "print(os.environ['ODD.NAME'])"
    )
    scene.add_agent("lister", [PYTHON, "-S", "-c", look], env={"ODD.NAME": "two\nlines, é"})
    scene.add_agent("scout", SHELL)
    scene.start_with(method)
    assert scene.ask("@lister go") == "True\ntwo\nlines, é"
    assert scene.run("scout", "yes | head -1") == "y"  # `yes` complains if SIGPIPE is ignored


@each_method
def test_an_exit_status_and_a_signal_are_the_programs_own(scene, method):
    scene.add_agent("scout", SHELL)
    scene.start_with(method)
    for script, told in (
        ("exit 1", "status 1"),
        ("exit 200", "status 200"),
        ("kill -KILL $$", "signal 9"),
        ("trap '' TERM; kill 0; exit 7", "status 7"),
    ):
        asked = scene.say(f"@scout {script}")
        scene.answer(asked)
        assert told in scene.cli("why", asked).stdout


@each_method
def test_status_gives_the_programs_own_pid(scene, method):
    scene.add_agent("scout", ["sleep", "120"], protocol="jsonl", env={"LD_PRELOAD": "", "KEY": "dummy-key"})
    scene.start_with(method)
    program = psutil.Process(wait_for(lambda: scene.agent("scout")["pid"]))
    wait_for(lambda: program.name() == "sleep")
    wrappers = program.parents()[: 2 * (method in WITH_NAMESPACES)]
    for wrapper in wrappers[1:]:  # the outer one, which is not confined
        assert wrapper.ppid() == scene.process.pid
        assert "LD_PRELOAD" not in wrapper.environ() and "dummy-key" not in str(wrapper.cmdline())
    assert "ended 1 process" in scene.cli("disable", check=0).stdout
    assert not any(is_alive(each.pid) for each in (program, *wrappers))


@each_method
def test_grace_outlasts_the_main_process_and_ends_with_the_last(scene, method):
    scene.add_agent("scout", SHELL, kill_grace="100s")
    scene.start_with(method)
    tidy = "until [ -e go ]; do sleep 0.02; done; echo out; echo err >&2; touch tidied; exit"
    scene.say(f"@scout (trap '{tidy}' TERM; touch ready; while :; do sleep 0.02; done) & wait")
    folder = scene.workdir("scout")
    wait_for((folder / "ready").exists)
    main = scene.agent("scout")["pid"]
    (scene.home / "disabled").touch()
    wait_for(lambda: not is_alive(main))
    (folder / "go").touch()
    scene.wait_agent("scout", state="disabled")
    assert (folder / "tidied").exists()


@each_method
def test_a_signal_from_the_host_reaches_the_program(scene, method):
    scene.add_agent("scout", SHELL)
    scene.start_with(method)
    asked = scene.say("@scout trap 'echo hung up; exit' HUP; touch ready; while :; do sleep 0.02; done")
    wait_for((scene.workdir("scout") / "ready").exists)
    os.kill(scene.agent("scout")["pid"], signal.SIGHUP)
    assert scene.answer(asked) == "hung up"
