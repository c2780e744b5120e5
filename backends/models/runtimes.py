"""The two ways to run a local model's weights: ONNX, and plain BERT."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Encoding

from backends.models.folder import Folder

T = TypeVar("T")
Floats = NDArray[np.float32]

_MAX_THREADS = 4
_FATAL_ONLY = 4


class Onnx:
    """An ONNX model, run on one text at a time.

    A quantised model takes its scales from the whole batch, so a text's vector would depend on its
    neighbours. Alone, a text needs no padding and always gives the same vector.
    """

    def __init__(self, folder: Folder, file: str) -> None:
        # It is read on import.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime  # type: ignore[import-untyped]

        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        # With one, the runtime starts no pool, so nothing spins. Texts run side by side instead.
        options.intra_op_num_threads = 1
        self._folder = folder
        self._file = file
        with folder.reading(file) as path:
            self._session = onnxruntime.InferenceSession(
                path, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        self._inputs = {each.name: each.type for each in self._session.get_inputs()}
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]
        if unknown := self._inputs.keys() - {"input_ids", "attention_mask", "token_type_ids", "position_ids"}:
            raise folder.unsupported(f"it needs the input {min(unknown)}")

    def run(self, tokens: Encoding, output: str) -> Floats:
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
            "position_ids": list(range(len(tokens))),
        }
        inputs = {
            name: np.array([known[name]], np.int32 if kind == "tensor(int32)" else np.int64)
            for name, kind in self._inputs.items()
        }
        with self._folder.reading(self._file):
            return np.asarray(self._session.run([output], inputs)[0][0], np.float32)


def side_by_side(work: Callable[[str], T], texts: Sequence[str]) -> list[T]:
    threads = min(len(texts), len(os.sched_getaffinity(0)), _MAX_THREADS)
    if threads < 2:
        return [work(text) for text in texts]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, texts))


class _Config(msgspec.Struct):
    model_type: str = ""
    hidden_act: str = "gelu"
    position_embedding_type: str = "absolute"
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-12


class Bert:
    """A BERT sequence classifier in numpy, for a cross-encoder that has no ONNX export."""

    def __init__(self, folder: Folder, file: str) -> None:
        config = folder.settings("config.json", _Config)
        if (config.model_type, config.hidden_act, config.position_embedding_type) != (
            "bert",
            "gelu",
            "absolute",
        ):
            raise folder.unsupported("it has no ONNX export, and only plain BERT runs without one")
        self._config = config
        self._folder = folder
        self._file = file
        with folder.reading(file) as path:
            self._weights: dict[str, Floats] = {
                name.removeprefix("bert."): np.asarray(tensor, np.float32)
                for name, tensor in load_file(path).items()
            }
        if "classifier.weight" not in self._weights:
            raise folder.unsupported("it is not a cross-encoder")

    def run(self, tokens: Encoding) -> Floats:
        """The logits of one unpadded sequence."""
        with self._folder.reading(self._file), np.errstate(all="ignore"):
            states = self._normalised(
                "embeddings.LayerNorm",
                self._weights["embeddings.word_embeddings.weight"][tokens.ids]
                + self._weights["embeddings.token_type_embeddings.weight"][tokens.type_ids]
                + self._weights["embeddings.position_embeddings.weight"][: len(tokens)],
            )
            last = self._config.num_hidden_layers - 1
            for number in range(last + 1):
                # The classifier reads only the first token, so the last layer works out no other.
                states = self._layer(
                    f"encoder.layer.{number}", states[:1] if number == last else states, states
                )
            return self._dense("classifier", np.tanh(self._dense("pooler.dense", states[0])))

    def _layer(self, name: str, states: Floats, context: Floats) -> Floats:
        attended = self._dense(f"{name}.attention.output.dense", self._attention(name, states, context))
        states = self._normalised(f"{name}.attention.output.LayerNorm", attended + states)
        wide = _gelu(self._dense(f"{name}.intermediate.dense", states))
        return self._normalised(
            f"{name}.output.LayerNorm", self._dense(f"{name}.output.dense", wide) + states
        )

    def _attention(self, layer: str, states: Floats, context: Floats) -> Floats:
        def by_head(part: str, source: Floats) -> Floats:
            projected = self._dense(f"{layer}.attention.self.{part}", source)
            return projected.reshape(len(source), self._config.num_attention_heads, -1).swapaxes(0, 1)

        queries = by_head("query", states)
        shares = (queries / math.sqrt(queries.shape[-1])) @ by_head("key", context).swapaxes(1, 2)
        shares -= shares.max(axis=-1, keepdims=True)
        np.exp(shares, out=shares)
        mixed: Floats = (shares @ by_head("value", context)) / shares.sum(axis=-1, keepdims=True)
        return mixed.swapaxes(0, 1).reshape(len(states), -1)

    def _dense(self, name: str, states: Floats) -> Floats:
        result = states @ self._weights[f"{name}.weight"].T
        result += self._weights[f"{name}.bias"]
        return result

    def _normalised(self, name: str, states: Floats) -> Floats:
        result: Floats = states - states.mean(axis=-1, keepdims=True)
        result /= np.sqrt(np.square(result).mean(axis=-1, keepdims=True) + self._config.layer_norm_eps)
        result *= self._weights[f"{name}.weight"]
        result += self._weights[f"{name}.bias"]
        return result


def _gelu(values: Floats) -> Floats:
    """The tanh form, since numpy has no erf. It is within 0.0005 of the exact one."""
    result = values * values
    result *= 0.044715 * math.sqrt(2 / math.pi)
    result += math.sqrt(2 / math.pi)
    result *= values
    np.tanh(result, out=result)
    result += 1
    result *= values
    result *= 0.5
    return result
