"""The real local models, and the two APIs against a stand-in."""

import errno
import math
import shutil
import time

import pytest

from backends import OutageError
from backends.models import answer, open_embedder, open_reranker
from backends.models.folder import fetch
from backends.models.model import DEFAULT_EMBEDDER, DEFAULT_RERANKER, Model
from tests.observing import fails_with
from tests.services.endpoints import KEY, vector
from tests.services.host import downloads, free_port


def near(one, other):
    return sum(a * b for a, b in zip(one, other, strict=True))


def test_the_default_model_goes_by_meaning_and_not_by_its_batch():
    embedder = open_embedder(DEFAULT_EMBEDDER, downloads(), timeout=60)
    texts = ["The physician wrote a prescription.", "Interest rates rose again.", "word " * 5000, "\udcff\0"]
    doctor, money, *_ = embedder.passages(texts)
    assert near(query := embedder.query("medicine from a doctor"), doctor) > near(query, money) + 0.3
    assert embedder.passages(texts[:1]) == [doctor]
    assert (len(doctor), near(doctor, doctor), embedder.english_only) == (384, pytest.approx(1), True)


def test_the_default_reranker_gives_the_scores_on_its_model_card():
    texts = [
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
        "Berlin is well known for its museums.",
    ]
    scores = open_reranker(DEFAULT_RERANKER, downloads(), timeout=60).scores(
        "How many people live in Berlin?", texts
    )
    assert [math.log(p / (1 - p)) for p in scores] == pytest.approx([8.607, -4.320], abs=0.02)


def test_a_folder_serves_as_a_model_and_a_damaged_one_says_so(tmp_path):
    folder = shutil.copytree(
        fetch(DEFAULT_EMBEDDER.name, "embedder", downloads(), 60).path, tmp_path / "model"
    )
    assert len(open_embedder(Model(str(folder)), tmp_path, timeout=1).query("text")) == 384
    (folder / "onnx/model_quantized.onnx").write_bytes(b"cut short")
    with fails_with(errno.EIO, "Copy the model into that folder again"):
        open_embedder(Model(str(folder)), tmp_path, timeout=1)


def test_a_hub_that_cannot_be_reached_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    with fails_with(errno.EIO, "Cannot download the model"):
        open_embedder(DEFAULT_EMBEDDER, tmp_path, timeout=1)
    assert [path for path in (tmp_path / "models").iterdir() if path.is_dir()] == []


@pytest.fixture(params=["openai", "cohere"])
def model(request, endpoints):
    return Model(
        "small", request.param, endpoints.url if request.param == "openai" else endpoints.cohere_url, KEY
    )


def embedding(text):
    return pytest.approx(vector(text, 256), abs=1e-4)


def embedder_of(model, timeout=3):
    return open_embedder(model, downloads(), timeout=timeout)


def test_many_texts_go_in_batches_and_come_back_in_order(model, endpoints):
    texts = [f"word{n}" for n in range(250)]
    assert embedder_of(model).passages([*texts, ""])[:-1] == [embedding(text) for text in texts]
    assert 3 <= len(endpoints.requests) <= 8


def test_reranking_and_chat(model):
    assert open_reranker(model, downloads(), timeout=3).scores("q", ["long", "x", "ab"]) == [0.25, 1, 0.5]
    assert answer(model, "Be brief.", "Ready?", timeout=3) == "Ready."


@pytest.mark.parametrize(
    "headers",
    [
        {"retry-after-ms": 400},
        {"Retry-After": 0.4},
        {"x-ratelimit-remaining-tokens": 0, "x-ratelimit-reset-tokens": "400ms"},
    ],
    ids=lambda headers: next(iter(headers)),
)
def test_a_rate_limit_is_waited_out(endpoints, headers):
    endpoints.script = [(429, headers, {})]
    began = time.monotonic()
    assert embedder_of(Model("small", "openai", endpoints.url, KEY)).query("word") == embedding("word")
    assert time.monotonic() - began >= 0.4


def test_a_batch_outwaits_a_rate_limit_that_a_query_would_not(model, endpoints):
    endpoints.script = [(429, {"retry-after-ms": 300}, {})]
    assert embedder_of(model, 0.1).passages(["word"]) == [embedding("word")]


def test_a_server_fault_is_retried_and_a_long_wait_is_kept_by_later_calls(model, endpoints):
    embedder = embedder_of(model)
    endpoints.script = [(503, {}, b"<html>")]
    assert embedder.query("word") == embedding("word")
    endpoints.script = [(429, {"Retry-After": 60}, {})]
    for _ in range(2):
        with pytest.raises(OutageError, match="limiting requests"):
            embedder.query("word")
    assert len(endpoints.requests) == 3


@pytest.mark.parametrize(
    ("reply", "code", "words"),
    [
        ((429, {}, {"error": {"code": "insufficient_quota"}}), errno.EDQUOT, "no quota left"),
        ((401, {}, {"message": f"bad key {KEY}"}), errno.EACCES, "bad key [key]"),
        ((307, {"Location": "/elsewhere"}, {}), errno.EINVAL, "not followed"),
        ((200, {}, b"<html>"), errno.EIO, "other than this API's JSON"),
        ((200, {}, {"data": [], "embeddings": {"float": []}}), errno.EIO, "0 results for 1"),
        ((200, {}, {"data": [{"embedding": [0]}], "embeddings": {"float": [[0]]}}), errno.EIO, "zero"),
    ],
)
def test_what_a_retry_cannot_mend_is_reported_at_once(model, endpoints, reply, code, words):
    endpoints.script = [reply]
    with fails_with(code, words):
        embedder_of(model).query("word")
    assert len(endpoints.requests) == 1


def test_a_dead_service_and_a_url_with_a_password_are_named():
    with pytest.raises(OutageError, match=r"Cannot connect to small at 127\.0\.0\.1"):
        embedder_of(Model("small", "openai", f"http://127.0.0.1:{free_port()}/v1"), 0.3).query("word")
    with fails_with(errno.EINVAL, "no key, password or query"):
        embedder_of(Model("small", "openai", "http://me:secret@127.0.0.1/v1"))
