"""The recipes in containers/. No engine runs here, so mount namespaces stand in for containers."""

import json
import os
import shlex

import pytest
import yaml

from backends import CairnError
from backends.system.conda import CondaEnvironment
from tests.services.host import downloads
from tests.site import shell, soon
from tests.systemd.conftest import ROOT
from vfs.cli.main import mountctl

PROPAGATION = {"Bidirectional": "rshared", "HostToContainer": "rslave", None: "rprivate"}
MOUNT_DESCRIPTOR = """
mkdir -p $T/volume/workspace
exec 5<>/dev/fuse
mount -i -t fuse.cairnfs -o fd=5,rootmode=40000,user_id=0,group_id=0,default_permissions,allow_other \\
    planner@main $T/volume/workspace
"""


def test_the_agent_gets_its_workspace_back_after_the_sidecar_is_killed(host, here, planner):
    pod = yaml.safe_load((ROOT / "containers/sidecar.yaml").read_text())["spec"]
    (sidecar,), (agent,) = pod["initContainers"], pod["containers"]
    user, note = agent["securityContext"]["runAsUser"], f"$T/inside/workspace{here}/note"

    def create(container):
        volume = next(one for one in container["volumeMounts"] if one["mountPath"] == "/cairnfs")
        return host.container("$T/volume", "$T/inside", PROPAGATION[volume.get("mountPropagation")])

    def ours(words):
        return shlex.join(words).replace("/cairnfs", "$T/inside").replace("researcher", "planner")

    def start_sidecar():
        inside = create(sidecar)
        process, pid = inside.start(
            f"CREDENTIALS_DIRECTORY=$CREDENTIALS exec mountctl {ours(sidecar['args'])}"
        )
        soon(lambda: inside.run("stat -f $T/inside/workspace/.vfs", check=False).returncode == 0, 30)
        return inside, process, pid

    inside, process, pid = start_sidecar()
    inside.run(ours(sidecar["startupProbe"]["exec"]["command"]))
    running = create(agent)
    running.run(f"echo one >{note}", user=user)
    unpropagated = host.container("$T/volume", "$T/inside", "rprivate")
    bound_to_the_mount = host.container("$T/volume/workspace", "$T/inside", "rslave")

    host.run(f"kill -KILL {pid}")
    process.wait()
    inside.close()
    assert "not connected" in running.run(f"cat {note}", user=user, check=False).stderr
    _, process, pid = start_sidecar()
    running.run(f"echo two >>{note}", user=user)
    assert (planner / "note").read_text() == "one\ntwo\n"
    assert "not connected" in unpropagated.run(f"cat {note}", check=False).stderr
    assert "not connected" in bound_to_the_mount.run(f"cat $T/inside{here}/note", check=False).stderr

    host.run(f"kill {pid}")
    assert process.wait(30) == 0
    assert host.run("ls -A $T/volume/workspace").stdout == ""


def test_a_process_with_no_privilege_serves_a_supervisors_descriptor(host, here, planner):
    process, pid = host.start(
        f"{MOUNT_DESCRIPTOR} mount --bind /dev/null /dev/fuse; export CREDENTIALS_DIRECTORY=$CREDENTIALS\n"
        "setpriv --no-new-privs --bounding-set -all mountctl mount planner /dev/fd/5 --uid 4001; echo $?"
    )
    soon(lambda: host.run("grep -q $T/volume/workspace /proc/mounts", check=False).returncode == 0)
    note = f"$T/volume/workspace{here}/note"
    assert host.run(f"echo one >{note}; stat -c %u:%g {note}", user=4001).stdout == "4001:4001\n"
    assert (planner / "note").read_text() == "one\n"
    server = host.run(f"cat /proc/{pid}/task/{pid}/children").stdout.strip()
    assert "CapEff:\t0000000000000000" in host.run(f"cat /proc/{server}/status").stdout
    host.run("umount $T/volume/workspace")
    assert process.stdout.read() == "0\n"


def test_a_descriptor_cannot_be_served_twice(host):
    script = f"{MOUNT_DESCRIPTOR} dd bs=1M count=1 <&5 >/dev/null; mountctl mount planner /dev/fd/5"
    assert "has been served before" in host.run(script, check=False).stderr


@pytest.mark.parametrize(("file", "problem"), [("/dev/null", "not /dev/fuse"), ("/dev/fuse", "not mounted")])
def test_a_wrong_descriptor_is_explained(site, file, problem):
    number = os.open(file, os.O_RDWR)
    with pytest.raises(CairnError, match=problem):
        site.call("mount", "owner", f"/dev/fd/{number}")
    os.close(number)
    with pytest.raises(CairnError, match="not open"):
        site.call("mount", "owner", "/dev/fd/99999")


def test_compose_reads_its_files_and_mountctl_their_commands():
    (packages := CondaEnvironment(ROOT / "tests/systemd/compose.lock", downloads())).install(print)
    config = (
        'cd "$FOLDER"; "$COMPOSE" --env-file /dev/null -f compose.yaml -f commands.yaml config --format json'
    )
    where = {"FOLDER": ROOT / "containers", "COMPOSE": packages.program("docker-compose")}
    assert "Set CAIRNFS_PASSWORD" in shell(config, CAIRNFS_PASSWORD="", check=False, **where).stderr
    services = json.loads(shell(config, CAIRNFS_PASSWORD="hunter2", **where).stdout)["services"]
    password = services.pop("database")["environment"]["POSTGRES_PASSWORD"]
    assert [port["host_ip"] for port in services["server"]["ports"]] == ["127.0.0.1"]
    assert services.keys() == {"setup", "server", "worker"}
    for service in services.values():
        assert (ROOT / service["build"]["context"] / service["build"]["dockerfile"]).is_file()
        assert service["environment"]["PGPASSWORD"] == password
        name, *arguments = service["command"]
        mountctl.commands[name].make_context(name, arguments)
