"""An ONNX model, run on one text at a time.

A quantised model takes its scales from the whole batch, so a text's vector would depend on its neighbours.
Alone, a text needs no padding and always gives the same vector.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from backends.models.folder import Folder

T = TypeVar("T")
Floats = NDArray[np.float32]

_MAX_THREADS = 4
_FATAL_ONLY = 4


class Onnx:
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
