"""What a sandbox kept its command from, and the flag that allows it."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from vfs.host.sandbox.limits import Limiter

if TYPE_CHECKING:
    from vfs.host.sandbox.network.routing import Router

_MAX_HOSTS = 20


def obstacle_lines(limiter: Limiter, router: "Router | None") -> Iterator[str]:
    if router:
        blocked = [*router.blocked]
        why = " is not a public address" * router.policy.internet
        for target in blocked[:_MAX_HOSTS]:
            yield f"Blocked: {target}{why}. To allow it: --allow-host {shlex.quote(str(target))}"
        if len(blocked) > _MAX_HOSTS:
            yield f"Blocked: {len(blocked) - _MAX_HOSTS:,} more, which --json lists."
        for target, reason in [*router.failures.items()][:_MAX_HOSTS]:
            yield f"Not reached: {target}: {reason}."
        if router.waited_at:
            yield f"Limit: connections waited, since {router.waited_at:,} were open. Use fewer at once."
    for flag, sentence in limiter.hit.items():
        yield f"Limit: {sentence} Raise it with --{flag}."


def obstacles_json(limiter: Limiter, router: "Router | None") -> dict[str, Any]:
    return {"blocked": [*map(str, router.blocked if router else ())], "limits": [*limiter.hit]}
