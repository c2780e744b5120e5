"""Database URLs: checking them, showing them without their password, and changing who logs in."""

import errno
from urllib.parse import quote, unquote, urlsplit

from backends.errors import CairnError

_SECRET_OPTIONS = {"password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"}


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        # An @ past the host means that an unescaped password has spilled into the rest.
        valid = parts.scheme in ("postgresql", "postgres") and url.startswith(f"{parts.scheme}://")
        valid = valid and "@" not in parts.path + parts.fragment and parts.netloc.count("@") <= 1
        valid = valid and all("@" not in pair.partition("=")[0] for pair in parts.query.split("&"))
    except ValueError:
        valid = False
    if not valid:
        raise bad_url()
    return url


def bad_url() -> CairnError:
    return CairnError(
        errno.EINVAL,
        "The database URL is not valid.",
        fix="Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters "
        "percent-encoded.",
    )


def _rebuilt(url: str, login: str, dropped: set[str]) -> str:
    parts = urlsplit(url)
    # Kept as written, since libpq does not read a + as a space.
    options = [
        pair for pair in parts.query.split("&") if pair and unquote(pair.partition("=")[0]) not in dropped
    ]
    query = f"?{'&'.join(options)}" if options else ""
    return f"{parts.scheme}://{login}{parts.netloc.rpartition('@')[2]}{parts.path}{query}"


def without_password(url: str) -> str:
    user = urlsplit(url).username
    return _rebuilt(url, f"{user}@" if user else "", _SECRET_OPTIONS)


def with_password(url: str, password: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}password={quote(password, safe='')}"


def with_login(url: str, user: str, password: str, database: str) -> str:
    """The same server and database for another role. A URL may leave the database to its user's name."""
    parts = urlsplit(url)
    if unquote(parts.path) != f"/{database}":
        url = f"{parts.scheme}://{parts.netloc}/{quote(database, safe='')}?{parts.query}"
    return _rebuilt(url, f"{quote(user, safe='')}:{quote(password, safe='')}@", {"user", "password"})
