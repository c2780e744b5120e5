import errno
import io

import pytest

from backends.buckets.model import Object
from backends.tables.model import Login
from tests.backends.supabase.project import Blocking, refused
from tests.services.supabase_http import Answer


@pytest.fixture(params=["with error codes", "without error codes"])
def stored(request, project):
    project.mock.storage.sends_codes = request.param == "with error codes"
    return project.mock.add_bucket("media", readers=["authenticated"], size_limit=1 << 20)


@pytest.fixture
def bucket(project, stored):
    return Blocking(project.storage().bucket("media"))


def planned(key, size, content_type="text/html"):
    return Object(key, size, "", 0, content_type, {"owner": "téam"})


def put(bucket, key, content, expect=""):
    return bucket.put(planned(key, len(content)), io.BytesIO(content), expect)


def test_an_object_keeps_its_bytes_type_and_metadata(project, bucket):
    assert project.storage().buckets() == ["media"]
    content = bytes(range(256)) * 3000
    made = put(bucket, "a b/c+d?&.html", content)
    assert (made.size, made.content_type, made.metadata) == (len(content), "text/html", {"owner": "téam"})
    assert bucket.list("a b/", None).objects == [made._replace(metadata=None, headers=None)]
    assert bucket.read(made.key, 300_000, 900_000, made.etag) == content[300_000:]
    assert bucket.read(made.key, 900_000, 900_001, made.etag) == b""
    copied = bucket.copy(made, Object("style.css", made.size, "", 0, "text/css", {"k": "v"}), "")
    assert (copied.size, copied.content_type, copied.metadata) == (made.size, "text/css", {"k": "v"})
    bucket.delete(made.key, made.etag)
    assert bucket.head(made.key) is None


def test_an_overwritten_object_is_cached_as_before(stored, bucket):
    first = put(bucket, "a", b"first")
    stored.objects["a"].cache_control = "max-age=3600"
    second = bucket.put(bucket.in_full(first), io.BytesIO(b"again"), first.etag)
    bucket.copy(put(bucket, "draft", b"third"), bucket.in_full(second), second.etag)
    assert (stored.objects["a"].content, stored.objects["a"].cache_control) == (b"third", "max-age=3600")


def test_a_read_only_project_has_surely_changed_nothing(project, bucket):
    fields = {"statusCode": "503", "code": "DatabaseReadOnly", "message": "in read-only mode"}
    project.mock.intercept = lambda _: Answer.of(fields)._replace(status=400)
    with refused(errno.EROFS, "read-only"):
        put(bucket, "a", b"")


def test_a_listing_has_every_entry_once(stored, bucket):
    keys = [f"many/{number:04}" for number in range(2100)]
    for key in (*keys, "many/zz/last", "Many/other"):
        stored.put(key, b"")
    pages = [bucket.list("many/", None)]
    while pages[-1].token:
        pages.append(bucket.list("many/", pages[-1].token))
    assert [found.key for page in pages for found in page.objects] == keys
    assert [prefix for page in pages for prefix in page.prefixes] == ["many/zz/"]
    assert [found.key for found in bucket.list("many/z", None, deep=True).objects] == ["many/zz/last"]


def test_a_folder_marker_is_storages_placeholder(stored, bucket):
    put(bucket, "vacant/", b"", "")
    assert list(stored.objects) == ["vacant/.emptyFolderPlaceholder"]
    assert bucket.list("", None).prefixes == ["vacant/"]
    assert [found.key for found in bucket.list("vacant/", None).objects] == ["vacant/"]
    bucket.delete("vacant/", bucket.head("vacant/").etag)
    assert not stored.objects


def test_someone_elses_change_is_noticed(project, stored, bucket):
    mine = put(bucket, "a", b"mine")
    stored.put("a", b"hers")
    for attempt in (
        lambda: bucket.read("a", 0, 4, mine.etag),
        lambda: put(bucket, "a", b"x", mine.etag),
        lambda: put(bucket, "a", b"x", ""),
        lambda: bucket.copy(mine, planned("b", 4), ""),
        lambda: bucket.delete("a", mine.etag),
    ):
        with refused(errno.ESTALE):
            attempt()
    project.mock.intercept = lambda request: stored.put("new", b"hers") if request.method == "POST" else None
    with refused(errno.ESTALE):
        put(bucket, "new", b"x", "")
    assert [found.content for found in stored.objects.values()] == [b"hers", b"hers"]


def test_someone_elses_change_during_an_upload_is_kept(stored, bucket):
    class Slow(io.BytesIO):
        def read(self, size):
            stored.put("a", b"hers")
            return super().read(size)

    with refused(errno.ESTALE):
        bucket.put(planned("a", 5), Slow(b"later"), put(bucket, "a", b"mine").etag)
    assert stored.objects["a"].content == b"hers"


def test_refusals_give_the_reason_and_leave_nothing(project, stored, bucket):
    for key in ("é", "d/../x", "d//x", "d/.emptyFolderPlaceholder"):
        assert bucket.head(key) is None
        with refused(errno.EINVAL, key):
            put(bucket, key, b"")
    with refused(errno.EFBIG, "size"):
        put(bucket, "big", bytes(2 << 20))
    with refused(errno.EIO, "shrank"):
        bucket.put(planned("short", 2), io.BytesIO(b"x"), "")
    with refused(errno.EACCES, "row-level security"):
        put(Blocking(project.storage(Login("authenticated", {})).bucket("media")), "a", b"")
    with refused(errno.ENOENT, "Bucket not found"):
        Blocking(project.storage().bucket("absent")).head("a")
    assert not stored.objects
