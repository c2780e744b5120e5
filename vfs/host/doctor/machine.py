"""Whether this machine can mount, and can run a sandbox, which are both tried, and give that a network."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import trio

from backends import CairnError
from backends.system.sandbox import Limits, run_sandboxed
from vfs.host.doctor.findings import Finding, failure
from vfs.host.mounts import mount_points
from vfs.host.sandbox.network.namespace import require_programs

SYSCTL = Path("/proc/sys")

_SECONDS = 10
_IN_CONTAINER = (
    "In a container, add --device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined, or mount "
    "on the host and bind the folder in. Elsewhere, fusermount3 must be set-user-id root."
)
_APPARMOR = (
    "AppArmor keeps user namespaces from programs that have no profile. Put `profile bwrap {program} "
    "flags=(unconfined) {{ userns, }}` after the line `abi <abi/4.0>,` in /etc/apparmor.d/bwrap, and run "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap."
)


def check_machine() -> Iterator[Finding]:
    return (check() for check in (check_fuse, check_sandbox, check_network))


def check_fuse() -> Finding:
    try:
        mount_points.require_fuse()
        import_module("vfs.fuse")
        complaint = _try_mounting()
    except CairnError as error:
        return failure("fuse", error)
    except (ImportError, OSError) as error:
        fix = "Run sudo apt-get install fuse3 libfuse3-dev, and install cairnfs again."
        return Finding("fuse", "failed", f"FUSE cannot be used ({error})", fix)
    if complaint is not None:
        return Finding("fuse", "failed", f"a trial mount failed ({complaint})", _IN_CONTAINER)
    return Finding("fuse", "ok", "a trial mount worked")


def _try_mounting() -> str | None:
    """As libfuse asks for a mount. Closing the sockets ends it, and it is then cleared away."""
    with mount_points.temporary("cairnfs-doctor-") as folder:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            done = subprocess.run(
                ["fusermount3", "-o", "ro,subtype=cairnfs-doctor", "--", folder],
                env=os.environ | {"_FUSE_COMMFD": str(theirs.fileno()), "LC_ALL": "C"},
                pass_fds=[theirs.fileno()],
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
    return done.stderr.strip() if done.returncode else None


def check_sandbox() -> Finding:
    try:
        complaint = trio.run(run_sandboxed, "true", {}, Limits(_SECONDS, 1 << 30, 1 << 20)).failure
    except CairnError as error:
        if not shutil.which("bwrap"):
            return failure("bubblewrap", error)
        complaint = error.fault.reason
    if complaint is None:
        return Finding("bubblewrap", "ok", "a trial sandbox ran")
    detail = f"a trial sandbox failed ({complaint}), so mountctl run and workflows' commands will too"
    return Finding("bubblewrap", "failed", detail, sandbox_fix())


def check_network() -> Finding:
    try:
        require_programs()
    except CairnError as error:
        return failure("network", error)._replace(state="warning")
    return Finding("network", "ok", "the programs that --net and --allow-host need are installed")


def sandbox_fix() -> str:
    if _setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR.format(program=os.path.realpath(shutil.which("bwrap") or "/usr/bin/bwrap"))
    if _setting("kernel/unprivileged_userns_clone") == "0":
        return "Run sudo sysctl kernel.unprivileged_userns_clone=1, and keep that in /etc/sysctl.d."
    if _setting("user/max_user_namespaces") == "0":
        return "Run sudo sysctl user.max_user_namespaces=15000, and keep that in /etc/sysctl.d."
    return (
        "Let this user make user namespaces. In a container, add --security-opt seccomp=unconfined "
        "--security-opt apparmor=unconfined --security-opt systempaths=unconfined."
    )


def _setting(name: str) -> str | None:
    try:
        return (SYSCTL / name).read_text().strip()
    except OSError:
        return None
