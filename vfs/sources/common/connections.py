"""The connections that one client has to sources. A source's changed settings or secret get new ones."""

import errno
from typing import TYPE_CHECKING

from backends import CairnError
from backends.buckets.model import Bucket
from backends.tables.model import Database, Login
from vfs.sources.common.settings import Secret, Settings
from vfs.sources.common.site import Site

if TYPE_CHECKING:
    from backends.supabase import SupabaseStorage


def login_for(settings: Settings, agent: str, claims: dict[str, str]) -> Login:
    named = {"sub": agent, "agent": agent} | ({"role": settings.role} if settings.role else {})
    return Login(settings.role, named | settings.claims | claims, settings.schemas, settings.timeout)


def open_database(settings: Settings, secret: Secret, login: Login) -> Database:
    if settings.kind == "supabase" and secret.key:
        from backends.supabase import SupabaseDatabase

        return SupabaseDatabase(settings.url, secret.key, login, secret.secret)
    if settings.kind == "postgres" and secret.url:
        from backends.tables.postgres import PostgresDatabase

        return PostgresDatabase(secret.url, login)
    raise CairnError(errno.EINVAL, "That source has no tables.")


def open_bucket(settings: Settings, secret: Secret) -> Bucket:
    from backends.buckets.s3 import S3Bucket

    return S3Bucket(settings.url, secret.key, secret.secret, settings.timeout)


def open_storage(settings: Settings, secret: Secret, login: Login) -> "SupabaseStorage":
    from backends.supabase import SupabaseStorage

    return SupabaseStorage(settings.url, secret.key or "", login, secret.secret)


async def storage_for(site: Site, agent: str) -> "SupabaseStorage":
    login = login_for(site.settings, agent, await site.source_log.claims_of(agent))
    return open_storage(site.settings, site.secret, login)
