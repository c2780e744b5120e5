"""Models that run on this machine.

The embedder uses the pooling and the prefixes that it was trained with. The reranker is a cross-encoder,
which reads the query and one text together.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath

import msgspec
import numpy as np

from backends.models.bert import Bert
from backends.models.folder import Folder
from backends.models.model import probability
from backends.models.onnx import Floats, Onnx, side_by_side
from backends.models.tokens import Tokens

_POOLED = "sentence_embedding"
# By sentence-transformers' older and newer names. Vectors are normalised, so a scaled mean is a mean.
_POOLINGS: dict[str, Callable[[Floats], Floats]] = {
    **dict.fromkeys(
        ("mean", "mean_tokens", "mean_sqrt_len_tokens"), lambda states: np.asarray(states.mean(axis=0))
    ),
    **dict.fromkeys(("max", "max_tokens"), lambda states: np.asarray(states.max(axis=0))),
    **dict.fromkeys(("cls", "cls_token"), lambda states: np.asarray(states[0])),
    "lasttoken": lambda states: np.asarray(states[-1]),
}


class _Prompts(msgspec.Struct):
    prompts: dict[str, str | None] = {}


class _Origin(msgspec.Struct):
    name: str = msgspec.field(default="", name="_name_or_path")


class _Module(msgspec.Struct):
    type: str


class LocalEmbedder:
    """An `Embedder` in ONNX."""

    batch_size = 32

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._model = Onnx(folder, folder.weights())
        self._tokens = Tokens(folder)
        self._query_prefix, self._passage_prefix = _prefixes(folder)
        self._pool = None if _POOLED in self._model.outputs else _pooling(folder)
        self.english_only = self._tokens.english_only()

    def passages(self, texts: Sequence[str]) -> list[list[float]]:
        return side_by_side(lambda text: self._vector(self._passage_prefix + text), texts)

    def query(self, text: str) -> list[float]:
        return self._vector(self._query_prefix + text)

    def _vector(self, text: str) -> list[float]:
        vector = self._model.run(self._tokens.of(text), self._model.outputs[0] if self._pool else _POOLED)
        if self._pool and vector.ndim == 2:
            vector = self._pool(vector)
        length = np.linalg.norm(vector)
        if vector.ndim != 1 or vector.size < 2 or not 0 < length < np.inf:
            raise self._folder.unsupported("its output is not a vector")
        unit: list[float] = (vector / length).tolist()
        return unit


def _pooling(folder: Folder) -> Callable[[Floats], Floats]:
    if any(each.type.endswith("Dense") for each in folder.settings("modules.json", list[_Module], b"[]")):
        raise folder.unsupported("its ONNX file leaves out its last layer")
    settings = folder.settings("1_Pooling/config.json", dict[str, object])
    flags = [key.removeprefix("pooling_mode_") for key, on in settings.items() if "_mode_" in key and on]
    mode = str(settings.get("pooling_mode") or " and ".join(flags) or "mean")
    if mode not in _POOLINGS:
        raise folder.unsupported(f"it pools by {mode}")
    return _POOLINGS[mode]


def _prefixes(folder: Folder) -> tuple[str, str]:
    """For a query and for a passage."""
    prompts = folder.settings("config_sentence_transformers.json", _Prompts).prompts
    query = prompts.get("query") or ""
    passage = prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or ""
    # The e5 family states its prefixes only in prose.
    names = f"{PurePath(folder.name).name} {PurePath(folder.settings('config.json', _Origin).name).name}"
    if not (query or passage) and re.search(r"\be5-(small|base|large)\b(?!-instruct)", names.lower()):
        return "query: ", "passage: "
    return query, passage


class LocalReranker:
    """A `Reranker` in ONNX, or a plain BERT that has no ONNX export."""

    def __init__(self, folder: Folder) -> None:
        file = folder.weights()
        self._folder = folder
        self._model = Onnx(folder, file) if file.endswith(".onnx") else Bert(folder, file)
        self._tokens = Tokens(folder)

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        model = self._model
        if isinstance(model, Bert):
            # One after another, because numpy's matrix products already use every core.
            return [self._score(model.run(self._tokens.of_pair(query, text))) for text in texts]
        return side_by_side(
            lambda text: self._score(model.run(self._tokens.of_pair(query, text), model.outputs[0])), texts
        )

    def _score(self, logits: Floats) -> float:
        if logits.size not in (1, 2) or not np.isfinite(logits).all():
            raise self._folder.unsupported("its output is not a score")
        labels = logits.ravel()
        # Of two labels, the second is "relevant".
        return probability(float(labels[0] if labels.size == 1 else labels[1] - labels[0]))
