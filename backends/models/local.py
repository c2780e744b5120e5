"""Models that run on this machine.

The embedder uses the pooling and the prefixes that it was trained with. The reranker is a cross-encoder,
which reads the query and one text together.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath

import msgspec
import numpy as np
from tokenizers import Encoding, Tokenizer, Truncation

from backends.models.folder import Folder
from backends.models.model import clipped, probability
from backends.models.runtimes import Bert, Floats, Onnx, side_by_side

_USUAL_LENGTH = 512
# A tokenizer with no limit states 1e30.
_LONGEST = 1 << 20
# Far more than a token takes, so that cutting a huge text first changes only the time taken.
_BYTES_A_TOKEN = 64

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


class _Settings(msgspec.Struct):
    max_seq_length: int | None = None
    model_max_length: float | None = None
    max_position_embeddings: int | None = None
    do_lower_case: bool = False


class Tokens:
    """A local model's tokenizer."""

    def __init__(self, folder: Folder) -> None:
        sentences = folder.settings("sentence_bert_config.json", _Settings)
        limits = (
            folder.max_tokens,
            sentences.max_seq_length,
            folder.settings("tokenizer_config.json", _Settings).model_max_length,
            folder.settings("config.json", _Settings).max_position_embeddings,
        )
        length = int(min((each for each in limits if each and 0 < each < _LONGEST), default=_USUAL_LENGTH))
        self._most_bytes = length * _BYTES_A_TOKEN
        self._lower = sentences.do_lower_case
        with folder.reading("tokenizer.json") as path:
            tokenizer = Tokenizer.from_file(path)
            tokenizer.padding = None
            tokenizer.truncation = Truncation(length)
            self._tokenizer = tokenizer.compile()

    def of(self, text: str) -> Encoding:
        return self._tokenizer.encode(self._prepared(text))

    def of_pair(self, first: str, second: str) -> Encoding:
        return self._tokenizer.encode((self._prepared(first), self._prepared(second)))

    def english_only(self) -> bool:
        """An English vocabulary spells other languages' commonest words out in pieces."""

        def whole(words: str) -> bool:
            pieces = self._tokenizer.encode(words, add_special_tokens=False)
            spelled = self._tokenizer.decode(pieces)
            return len(pieces) <= 1.5 * len(words.split()) and len(spelled) >= len(words)

        return whole("which because people government between") and not any(
            map(
                whole,
                (
                    "nicht werden zwischen auch wurde",
                    "porque cuando tiene puede aunque",
                    "это как было для его",  # noqa: RUF001
                ),
            )
        )

    def _prepared(self, text: str) -> str:
        text = clipped(text, self._most_bytes)
        return text.lower() if self._lower else text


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
