"""doctor tries each source."""

import os
import secrets
from contextlib import closing
from unittest.mock import patch

from tests.services.memory_s3 import MemoryS3
from tests.services.proxy import S3Proxy
from tests.services.supabase import SupabaseMock
from vfs.host.doctor.checks import check_servers
from vfs.host.settings import load_settings


def examined(site, workspace):
    with patch.dict(os.environ, site.environment, clear=True):
        findings = list(check_servers(load_settings(workspace=workspace)))
    return {one.check.removeprefix("source /"): one for one in findings if one.check.startswith("source")}


def test_each_kind_of_source_fails_while_it_is_down_or_its_right_is_gone(site, app):
    role, name = f"role_{secrets.token_hex(4)}", f"doctor-{secrets.token_hex(4)}"
    app.sql(f"create table t (id int primary key); create role {role}; grant select on t to {role}")
    site.call("workspace", "add", name)
    project = SupabaseMock(app.url)
    project.start()
    with closing(MemoryS3()) as s3, closing(S3Proxy(s3.server_port)) as proxy:
        s3.objects["f"] = b""
        for path, *rest in [
            ("/db", app.url, "--role", role),
            ("/q.csv", app.url, "--role", role, "--query", "select * from t"),
            ("/hung", f"s3://b?endpoint=http://127.0.0.1:{proxy.port}", "--timeout", "2s"),
            ("/revoked", f"s3://b?endpoint={s3.endpoint}"),
            ("/project", project.url),
        ]:
            site.call("source", "add", path, *rest, "--workspace", name, SUPABASE_KEY=project.secret_key)
        assert [one.state for one in examined(site, name).values()] == ["ok"] * 5

        app.sql(f"revoke select on t from {role}")
        proxy.hang()
        s3.token_has_expired = True
        old_key, project.secret_key = project.secret_key, "sb_secret_rotated"
        found = examined(site, name)
    project.stop()
    assert found.pop("db").state == "warning"
    assert [one.state for one in found.values()] == ["failed"] * 4
    assert all(f"mountctl source set /{path}" in one.fix for path, one in found.items())
    assert "permission denied" in found["q.csv"].detail
    assert "Start its server" in found["hung"].fix
    assert "ExpiredToken" in found["revoked"].detail
    assert not any(secret in str(found) for secret in (old_key, site.environment["AWS_SECRET_ACCESS_KEY"]))
    site.call("workspace", "remove", name, "--yes")
