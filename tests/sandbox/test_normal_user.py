"""mountctl run needs no privilege."""

from tests.sandbox.world import USER


def test_a_normal_user_runs_a_sandbox(site, world, planner, here):
    site.call("agent", "add", "unprivileged", f"write:{here}")
    done = world.mountctl("run", "unprivileged", "--", "sh", "-c", f"id -u > .{here}/who; ls /home")
    assert (done.returncode, done.stdout) == (0, "agent\n"), done.stderr
    assert "unprivileged@main" not in world.on_host("cat", "/proc/mounts").stdout
    assert (planner / "who").read_text() == f"{USER}\n"
