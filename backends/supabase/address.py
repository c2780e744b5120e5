"""A project's URL: the one place that its key is sent to."""

import errno
import ipaddress
from urllib.parse import quote, urlsplit

from backends.errors import CairnError
from backends.http import Address, parse_address


def address_of(url: str) -> Address:
    address = parse_address(
        url, "A Supabase project's URL looks like https://PROJECT.supabase.co, with no key or password in it."
    )
    if not address.secure and not _is_loopback(address.host):
        raise CairnError(
            errno.EINVAL,
            f"Plain http would show the key to the network. Use https://{urlsplit(url.strip()).netloc}.",
        )
    return address._replace(base=address.base.removesuffix("/rest/v1").removesuffix("/storage/v1"))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise CairnError(errno.EINVAL, "Supabase takes only names and values that are valid UTF-8.") from None


def escaped(text: str, safe: str = "") -> str:
    return quote(utf8(text), safe=safe)
