"""A source's URL, told apart into what may be shown and what is secret."""

import errno
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from backends import CairnError
from backends.postgres.driver.urls import check_url, with_password, without_password
from vfs.sources.settings import Kind, Secret

_SUPABASE_KEYS = ("SUPABASE_KEY", "SUPABASE_SERVICE_ROLE_KEY", "SUPABASE_SECRET_KEY", "SUPABASE_ANON_KEY")


def split_address(url: str, environment: Mapping[str, str], *, own_keys: bool) -> tuple[Kind, str, Secret]:
    """What the URL leaves out is taken from the usual variables.

    With `own_keys`, a bucket's keys are not, and each host uses its own.
    """
    if url.startswith(("postgres://", "postgresql://")):
        return "postgres", without_password(check_url(url)), Secret(url=_with_password(url, environment))
    try:
        parts = urlsplit(url)
        user, password = parts.username, parts.password
    except ValueError:
        raise _not_a_source() from None
    shown = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if parts.scheme == "s3":
        if "endpoint=" not in parts.query and (endpoint := environment.get("AWS_ENDPOINT_URL")):
            shown += f"{'&' if parts.query else '?'}endpoint={endpoint}"
        if user and password:
            return "bucket", shown, Secret(key=unquote(user), secret=unquote(password))
        # A session's keys expire, so they are never stored.
        if own_keys or environment.get("AWS_SESSION_TOKEN"):
            return "bucket", shown, Secret()
        key, secret = (environment.get(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        return "bucket", shown, Secret(key=key, secret=secret)
    if parts.scheme in ("https", "http") and parts.hostname and not parts.query:
        key = password or user or next(filter(None, map(environment.get, _SUPABASE_KEYS)), None)
        if not key:
            raise CairnError(errno.EINVAL, "A Supabase project needs its API key. Put it in SUPABASE_KEY.")
        return (
            "supabase",
            shown.rstrip("/"),
            Secret(key=key.strip(), secret=environment.get("SUPABASE_JWT_SECRET")),
        )
    raise _not_a_source()


def _with_password(url: str, environment: Mapping[str, str]) -> str:
    if url != without_password(url) or not (password := environment.get("PGPASSWORD")):
        return url
    return with_password(url, password)


def _not_a_source() -> CairnError:
    # The text is not repeated, since a mistyped URL may hold a secret.
    return CairnError(
        errno.EINVAL,
        "That is not a source. Give postgresql://…, s3://BUCKET/PREFIX, a Supabase project's https:// "
        "URL, or for a query the path of a database source.",
    )
