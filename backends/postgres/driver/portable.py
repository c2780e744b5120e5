"""A connection's address, apart from this host's files, variables and secrets."""

import ipaddress
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict

# What another host needs, and no more: other options name this host's files or keys.
_PORTABLE = ("sslmode", "sslnegotiation", "channel_binding", "target_session_attrs", "options")


class Login(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that another host needs to connect to the database."""

    # Several are separated by commas, as are their ports.
    host: str
    port: str
    database: str
    user: str
    password: str
    options: dict[str, str] = {}
    # The certificates that vouch for the server, as PEM; or `system`.
    authority: str | None = None

    def __repr__(self) -> str:
        return f"Login({self.user}@{self.host})"

    @property
    def is_socket(self) -> bool:
        return any(host[:1] in ("", "/", "@") for host in self.host.split(","))

    def url(self, authority_file: Path) -> str:
        hosts, ports = self.host.split(","), self.port.split(",")
        places = ",".join(
            (f"[{quote(host, safe=':')}]" if ":" in host else quote(host, safe=""))
            + f":{quote(port, safe='')}"
            for host, port in zip(hosts, ports * len(hosts), strict=False)
        )
        options = {name: value for name, value in self.options.items() if name in _PORTABLE}
        if self.authority:
            options["sslrootcert"] = "system" if self.authority == "system" else str(authority_file)
        user, password, database = (
            quote(part, safe="") for part in (self.user, self.password, self.database)
        )
        query = urlencode(options, safe="/", quote_via=quote)
        return f"postgresql://{user}:{password}@{places}/{database}" + f"?{query}" * bool(query)


def login_of(url: str, connection: psycopg.Connection[Any]) -> Login:
    """What `url` leaves to variables or a service file is taken from a connection to the same server."""
    info = connection.info
    used = {"host": info.host, "port": info.port} | info.get_parameters() | conninfo_to_dict(url)
    given = {name: str(value) for name, value in used.items()}
    authority = given.get("sslrootcert")
    if authority != "system":
        file = Path(authority or Path.home() / ".postgresql/root.crt")
        authority = _certificates_in(file) if connection.pgconn.ssl_in_use and file.is_file() else None
    options = {name: given[name] for name in _PORTABLE if name in given}
    return Login(
        given["host"], given["port"], info.dbname, given["user"], given["password"], options, authority
    )


def _certificates_in(file: Path) -> str:
    """Such a file may hold a private key too."""
    pattern = r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"
    return "".join(f"{found}\n" for found in re.findall(pattern, file.read_text(errors="replace"), re.DOTALL))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rpartition(".")[2] == "localhost"
