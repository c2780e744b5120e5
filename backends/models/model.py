"""How a model is named, and what an opened one can do."""

import errno
import math
from collections.abc import Iterator, Sequence
from typing import Literal, Protocol

import msgspec

from backends.errors import CairnError


class Model(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which model to use, and where it runs."""

    # A hub repository or an absolute folder, or else the endpoint's name for the model.
    name: str
    api: Literal["local", "openai", "cohere"] = "local"
    # The base URL. None is the provider's own.
    url: str | None = None
    key: str | None = None

    def __repr__(self) -> str:
        # The URL is left out too, because a wrong one may hold a secret.
        return f"Model({self.name!r}, {self.api!r})"

    def __rich_repr__(self) -> Iterator[str]:  # type: ignore[override]
        yield from (self.name, self.api)


DEFAULT_EMBEDDER = Model("Xenova/all-MiniLM-L6-v2")
DEFAULT_RERANKER = Model("cross-encoder/ms-marco-MiniLM-L6-v2")


class Embedder(Protocol):
    """Turns texts into vectors of unit length. A text that is too long for the model is cut."""

    # A good number of texts for one call of `passages`, which takes any number.
    batch_size: int
    english_only: bool

    def passages(self, texts: Sequence[str]) -> list[list[float]]: ...

    def query(self, text: str) -> list[float]: ...


class Reranker(Protocol):
    """Scores texts by how well each answers a query."""

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        """From 0 to 1, in the order of `texts`. Higher is better."""


class RefusedInputError(CairnError):
    """The endpoint refused these texts, so another batch may work."""

    def __init__(self, message: str) -> None:
        super().__init__(errno.EINVAL, message)


def probability(logit: float) -> float:
    """The logistic function, in a form that cannot overflow."""
    small = math.exp(-abs(logit))
    return (1 if logit >= 0 else small) / (1 + small)


def clipped(text: str, most_bytes: int) -> str:
    """Valid UTF-8, cut between characters. A lone surrogate becomes a question mark."""
    return text[:most_bytes].encode(errors="replace")[:most_bytes].decode(errors="ignore")
