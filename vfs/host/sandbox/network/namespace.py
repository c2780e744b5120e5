"""Setting up a sandbox's network namespace from outside, with iproute2 and nftables."""

import errno
import fcntl
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import trio

from backends import CairnError
from vfs.host.sandbox.network import sockets
from vfs.host.sandbox.network.firewall import GATEWAY_PORT, INSIDE, blocked_in, local_networks
from vfs.host.sandbox.network.policy import Address, Network

SYSTEM_PATH = "/usr/sbin:/sbin"

_PACKAGES = {"ip": "iproute2", "nft": "nftables", "nsenter": "util-linux"}
# From linux/nsfs.h.
_NS_GET_USERNS = 0xB701


def _program(name: str) -> str:
    """Its path, or only its name if it is not installed."""
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:{SYSTEM_PATH}") or name


def require_programs() -> None:
    if missing := [name for name in _PACKAGES if _program(name) == name]:
        raise CairnError(
            errno.ENOSYS,
            f"--net and --allow-host need {' and '.join(missing)}, which this host lacks.",
            fix=f"Run sudo apt-get install {' '.join(_PACKAGES[name] for name in missing)}.",
        )


async def _output(*command: str, stdin: bytes | int = b"", pass_fds: tuple[int, ...] = ()) -> bytes:
    try:
        # In a session of its own, so that Ctrl-C is for the command alone.
        done = await trio.run_process(
            command,
            stdin=stdin,
            capture_stdout=True,
            capture_stderr=True,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    except subprocess.CalledProcessError as error:
        said = " ".join(error.stderr.decode(errors="replace").split())[-300:]
        raise CairnError(
            errno.EPERM,
            f"The sandbox's network could not be set up ({said}). It needs Linux 5.10 or later, with the "
            "modules nf_tables, nft_tproxy, nft_socket and nft_reject_inet.",
        ) from None
    return done.stdout


async def own_networks() -> list[Network]:
    """The addresses of this host, outside the sandbox."""
    command = (_program("ip"), "-json", "route", "show", "table", "all", "type", "local")
    return local_networks(await _output(*command))


class Namespace:
    """The network namespace of a process, which this keeps for as long as it is open.

    The user who made it has all powers over it from outside. What runs in it has none.
    """

    def __init__(self, pid: int) -> None:
        self._net = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        self._owner = fcntl.ioctl(self._net, _NS_GET_USERNS)
        os.set_inheritable(self._owner, False)
        has_ipv6 = (path := Path(f"/proc/{pid}/net/if_inet6")).exists() and path.read_text()
        self._addresses = INSIDE if has_ipv6 else INSIDE[:1]

    def close(self) -> None:
        os.close(self._net)
        os.close(self._owner)

    async def _run(self, *command: str, stdin: bytes | int = b"") -> bytes:
        entering = (f"--user=/proc/self/fd/{self._owner}", f"--net=/proc/self/fd/{self._net}")
        return await _output(
            *(_program("nsenter"), "--preserve-credentials", *entering, *command),
            stdin=stdin,
            pass_fds=(self._owner, self._net),
        )

    async def set_up(self, ruleset: str) -> list[socket.socket]:
        """Routes every address to loopback, where the rules take over. Returns what `sockets` opens."""
        routes = "".join(
            f"address add {address} dev lo {'nodad' * (address.version == 6)}\n"
            f"route add local {type(address)(0)}/0 dev lo src {address}\n"
            for address in self._addresses
        )
        await self._run(_program("ip"), "-batch", "-", stdin=routes.encode())
        await self._run(_program("nft"), "--file", "-", stdin=ruleset.encode())
        ours, theirs = socket.socketpair()
        with ours, theirs:
            program = (sys.executable, "-I", "-S", sockets.__file__)
            await self._run(*program, str(GATEWAY_PORT), *map(str, self._addresses), stdin=theirs.fileno())
            descriptors = socket.recv_fds(ours, 1, 1 + 3 * len(INSIDE))[1]
        return [socket.socket(fileno=descriptor) for descriptor in descriptors]

    async def blocked(self) -> list[tuple[Address, int]]:
        return blocked_in(await self._run(_program("nft"), "--json", "list", "sets"))
