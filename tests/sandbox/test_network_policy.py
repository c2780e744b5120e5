"""Which hosts a sandbox may reach, as pure functions. Nothing here opens a socket."""

from ipaddress import ip_address, ip_network

import pytest

from backends import CairnError
from vfs.host.sandbox.network.policy import Policy, Target, is_private_name, is_public, parse_target
from vfs.host.sandbox.network.proxies import Proxies

OWN = [ip_network("11.0.0.1/32"), ip_network("2a00::1/128")]


def test_only_the_internet_is_public():
    private = """0.0.0.0 0.1.2.3 127.9.9.9 10.1.1.1 172.16.0.1 172.31.255.255 192.168.0.1 100.64.0.1
        169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1
        198.18.0.9 255.255.255.255 11.0.0.1"""
    public = "1.1.1.1 11.0.0.2 172.15.255.255 172.32.0.0 100.128.0.0 223.255.255.255"
    for addresses, expected in ((private, False), (public, True)):
        for address in addresses.split():
            for prefix in ("", "::ffff:", "64:ff9b::"):
                assert is_public(ip_address(prefix + address), OWN) == expected, prefix + address
    private = """:: ::1 ::127.0.0.1 fe80::1 fec0::1 fd00:ec2::254 ff02::1 2002:7f00:1:: 2001::1
        64:ff9b:1::1 2a00::1"""
    assert not [address for address in private.split() if is_public(ip_address(address), OWN)]
    assert is_public(ip_address("2a00::2"), OWN)
    names = ("metadata", "metadata.google.internal", "a.localhost", "internal.example.com")
    assert [*map(is_private_name, names)] == [True, True, True, False]


def test_a_name_keeps_only_its_public_addresses_unless_it_is_named():
    both = [ip_address("169.254.169.254"), ip_address("1.1.1.1")]
    policy = Policy(["named.example:443"], internet=True)
    assert policy.admits(Target("named.example", 443), both, OWN) == both
    for other in (Target("named.example", 80), Target("sub.named.example", 443), Target("other.example")):
        assert policy.admits(other, both, OWN) == both[1:]
        assert not Policy(["named.example:443"], internet=False).admits(other, both, OWN)


def test_a_host_has_one_spelling():
    spellings = {
        " API.Example.com.:443\r": "api.example.com:443",
        "bücher.example": "xn--bcher-kva.example",
        "::1": "[::1]",
        "[2A00:0::1]:80": "[2a00::1]:80",
        "[::ffff:10.0.0.1]": "10.0.0.1",
    }
    assert {given: str(parse_target(given)) for given in spellings} == spellings
    for given in [
        "",
        "a:0",
        "a:65536",
        "a:",
        "a:b",
        "*.a.b",
        "a,b",
        "a b",
        "a/b",
        "10.0.0.0/8",
        "0x7f.1",
        "2130706433",
        "[a]",
        "a..b",
        "fe80::1%a}",
    ]:
        with pytest.raises(CairnError, match="is not HOST or HOST:PORT"):
            parse_target(given)


def test_the_hosts_proxy_variables_are_read_as_curl_reads_them():
    exempt = "corp.example, *.lan,10.0.0.0/8"
    proxies = Proxies(
        {"https_proxy": "a:1", "HTTPS_PROXY": "b:2", "ALL_PROXY": "https://c", "NO_PROXY": exempt}
    )
    assert proxies.proxy_for(Target("x.example", 443))[:3] == ("a", 1, False)
    assert proxies.proxy_for(Target("x.example", 80))[:3] == ("c", 443, True)
    for direct in ("git.corp.example:443", "nas.lan", "10.2.3.4:443", "localhost:80", "[::1]:80"):
        assert not proxies.proxy_for(parse_target(direct))
    with pytest.raises(CairnError, match=r"^HTTPS_PROXY is not the URL of an HTTP proxy") as raised:
        Proxies({"HTTPS_PROXY": "socks5://me:hunter2@a:1080"})
    assert "hunter2" not in raised.value.message
