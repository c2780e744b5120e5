"""Mount namespaces of a test's own, which stand in for a host and its containers."""

import os
import subprocess
from contextlib import ExitStack, closing

AS_ROOT = [] if os.geteuid() == 0 else ["sudo", "-n"]
# A new namespace has a copy of every other test's mount, which would keep its process alive after an unmount.
DROP_MOUNTS = "umount --all --types fuse.cairnfs --lazy --no-canonicalize || true"


class Namespace:
    """With no `parent`, nothing that is mounted in it reaches the machine."""

    def __init__(self, environment: dict[str, object], parent: "Namespace | None" = None) -> None:
        self._environment, self._ending = environment, ExitStack()
        unshare = ["unshare", "--mount", "--propagation", "unchanged" if parent else "private"]
        script = f"{'true' if parent else DROP_MOUNTS}; echo $$; exec cat"
        self._holder = subprocess.Popen(
            [*(parent._entry if parent else AS_ROOT), *unshare, "sh", "-c", script],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd="/",
        )  # fmt: skip
        self._entry = [*AS_ROOT, "nsenter", "--mount", "--target", self._holder.stdout.readline().strip()]

    def _command(self, script: str) -> list[str]:
        variables = [f"{name}={value}" for name, value in self._environment.items()]
        return [*self._entry, "env", "-i", *variables, "bash", "-ec", script]

    def run(self, script: str, *, user: int | None = None, check: bool = True):
        if user is not None:
            become = (
                f"setpriv --reuid {user} --regid {user} --clear-groups --no-new-privs --bounding-set -all"
            )
            script = f"{become} bash -e <<'END'\n{script}\nEND"
        done = subprocess.run(
            self._command(script),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    def start(self, script: str) -> tuple[subprocess.Popen, int]:
        """Returns the process, and the id of whatever the script executes."""
        process = subprocess.Popen(self._command(f"echo $$; {script}"), stdout=subprocess.PIPE, text=True)
        pid = int(process.stdout.readline())

        def end() -> None:
            if process.poll() is None:
                self.run(f"kill -KILL {pid}", check=False)
            process.communicate()

        self._ending.callback(end)
        return process, pid

    def container(self, source, target, propagation: str) -> "Namespace":
        """A child with one volume, bound as a container's runtime binds it."""
        child = self._ending.enter_context(closing(Namespace(self._environment, self)))
        child.run(f"mount --rbind {source} {target}; mount --make-{propagation} {target}")
        return child

    def close(self) -> None:
        self._ending.close()
        self._holder.communicate()
