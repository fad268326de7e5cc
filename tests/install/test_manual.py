"""The manual's blocks that need the network, each read from its page, and the steps of `binder/`."""

import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

import xlab
from tests.browser.lab import Lab
from tests.docs.blocks import NEEDS_GPU, PAGES, ROOT, blocks, read
from tests.docs.reader import Reader
from tests.install.user import User, check_first_lesson
from tests.servers import ask, free_port, private_jupyter, running, serving


def commands_of(test):
    found = (block for page in PAGES for block in blocks(page) if block.install_test == test.__name__)
    return [command for block in found for command in block.commands]


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """Someone who has cloned the repository, and run the README's first command for installing it."""
    user = User(tmp_path_factory.mktemp("manual"))
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        (user.home / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, user.home / "clone" / name)
    user.run(commands_of(test_pip_install)[0], user.home / "clone")
    return user


def test_pip_install(user):
    _, lab = commands_of(test_pip_install)
    with user.serving(lab) as (url, token):
        assert "/lab/tree/01-tour.ipynb" in ask(url, token).url


def test_make(tmp_path):
    """`make lab` is started. The other targets are these very checks, so it is CI that runs them."""
    lab, *checks = (each.partition("#")[0].strip() for each in commands_of(test_make))
    assert set(checks) <= set(read(".ci/run").splitlines())
    with serving(lab.split(), ROOT, os.environ | private_jupyter(tmp_path)) as (url, token):
        assert "/lab/tree/01-tour.ipynb" in ask(url, token).url
        assert ask(f"{url}api/contents/01-tour.ipynb", token).status == 200


def test_binder_opens_the_first_lesson_and_keeps_few_kernels(user, page, tmp_path, monkeypatch):
    clone = user.home / "clone"
    monkeypatch.setattr(user, "environment", user.environment | private_jupyter(tmp_path))
    user.lend("mkdir", "cp")
    user.run("pip install -r binder/requirements.txt; ./binder/postBuild", clone)
    with user.serving("jupyter lab --allow-root --NotebookApp.default_url=/lab/", clone) as (url, token):
        check_first_lesson(Lab(clone, url, token).visit(page), tmp_path / "binder.png")
        page.close()
        # Three more kernels end the lesson's, which has gone unused for longest.
        started = [json.load(ask(f"{url}api/kernels", token, {}))["id"] for _ in range(3)]
        assert {each["id"] for each in json.load(ask(f"{url}api/kernels", token))} == set(started)


def test_jupyterhub(user, page, tmp_path, monkeypatch):
    """The page's settings, but on loopback, and with a password and a folder in place of each account."""
    monkeypatch.setitem(user.environment, "NPM_CONFIG_PREFIX", str(user.bin.parent))
    monkeypatch.setitem(user.environment, "NPM_CONFIG_USERCONFIG", os.path.expanduser("~/.npmrc"))
    monkeypatch.setitem(user.environment, "PATH", f"{user.bin}:{os.environ['PATH']}")
    *preparation, hub = commands_of(test_jupyterhub)
    user.run("\n".join(preparation), tmp_path)
    url, password = f"http://127.0.0.1:{free_port()}/", secrets.token_hex(16)
    flags = {
        "JupyterHub.bind_url": url,
        "JupyterHub.hub_port": free_port(),
        "ConfigurableHTTPProxy.api_url": f"http://127.0.0.1:{free_port()}",
        "JupyterHub.authenticator_class": "shared-password",
        "SharedPasswordAuthenticator.user_password": password,
        "JupyterHub.spawner_class": "simple",
        "SimpleLocalProcessSpawner.home_dir_template": tmp_path / "{username}",
    }
    config = Path(private_jupyter(tmp_path / "student1")["JUPYTER_CONFIG_DIR"])
    config = config.rename(config.with_name(".jupyter"))
    few_kernels = read("binder/jupyter_server_config.py")
    (config / "jupyter_server_config.py").write_text(f"{few_kernels}\nc.ServerApp.allow_root = True")
    command = [hub, *(f"--{name}={value}" for name, value in flags.items())]
    with running(command, tmp_path, user.environment, until="JupyterHub is now running"):
        page.goto(url)
        page.fill("#username_input", "student1")
        page.fill("#password_input", password)
        page.click("#login_submit")
        check_first_lesson(Lab(tmp_path / "student1", url, None).opened(page), tmp_path / "hub.png")


@pytest.fixture
def gpu_box(user, tmp_path, monkeypatch):
    """A real sshd by that name, which ssh talks to over a pipe. It is this machine, with its GPUs hidden."""
    (home := tmp_path / "gpu-box").mkdir()
    subprocess.run(["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", tmp_path / "key"], check=True)
    there = private_jupyter(home) | {"HOME": home, "PATH": user.bin, "CUDA_VISIBLE_DEVICES": ""}
    variables = " ".join(f"{name}={value}" for name, value in there.items())
    (tmp_path / "sshd").write_text(
        f"HostKey {tmp_path}/key\nAuthorizedKeysFile {tmp_path}/key.pub\nStrictModes no\n"
        "Subsystem sftp /usr/lib/openssh/sftp-server\n"
        f'ForceCommand cd {home} && exec env {variables} sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    (tmp_path / "known").write_text(f"gpu-box {(tmp_path / 'key.pub').read_text()}")
    (tmp_path / "ssh").write_text(
        f"ProxyCommand /usr/sbin/sshd -i -f {tmp_path}/sshd\nIdentityFile {tmp_path}/key\n"
        f"UserKnownHostsFile {tmp_path}/known\nBatchMode yes\nExitOnForwardFailure yes\n"
    )
    for name in ("ssh", "scp"):
        (user.bin / name).write_text(f'#!/bin/sh\nexec {shutil.which(name)} -F {tmp_path}/ssh "$@"\n')
        (user.bin / name).chmod(0o755)
    monkeypatch.setitem(user.environment, "JUPYTER_RUNTIME_DIR", there["JUPYTER_RUNTIME_DIR"])
    return home


def test_a_tunnel(user, gpu_box, page):
    (tunnel,) = commands_of(test_a_tunnel)
    # A second -t gives the far end a terminal, and so ends it with ssh, though there is no terminal here.
    with user.serving(tunnel.replace("ssh -t", "ssh -t -t")) as (url, token):
        assert ":8890/" in url, "the port is taken, so the tunnel would lead to something else"
        lab = Lab(gpu_box / "xlab-lessons", "http://127.0.0.1:8891/", token)
        check_first_lesson(lab.visit(page), gpu_box / "tunnel.png")


def test_measuring_elsewhere(user, gpu_box, tmp_path, monkeypatch):
    (laptop := tmp_path / "laptop").mkdir()
    monkeypatch.chdir(laptop)
    saving, _, _ = (
        each for each in blocks("docs/teaching.md") if each.heading == "Compile here, measure there"
    )
    Reader(laptop).paste(saving)
    for command in commands_of(test_measuring_elsewhere):
        done = user.run(command, laptop, check=not NEEDS_GPU.search(command))
        assert done.returncode == 0 or "needs a GPU" in done.stderr, done.stderr
    assert (gpu_box / "softmax.xlab").exists() and len(xlab.load_history("softmax.xlab").kernels) == 1
