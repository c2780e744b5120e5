"""A model's files on this machine, laid out as on the hub, and getting them from there."""

import errno
import fcntl
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec

from backends.errors import CairnError, OutageError
from backends.models.model import DEFAULT_EMBEDDER, DEFAULT_RERANKER

T = TypeVar("T")
Role = Literal["embedder", "reranker"]

SETTINGS = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "1_Pooling/config.json",
)
_ONNX = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
# Best first.
WEIGHTS: dict[Role, tuple[str, ...]] = {"embedder": _ONNX, "reranker": (*_ONNX, "model.safetensors")}


class Folder(NamedTuple):
    name: str
    path: Path
    role: Role
    # For a repository that does not state the length its model was trained for.
    max_tokens: int | None = None

    def weights(self) -> str:
        for file in WEIGHTS[self.role]:
            with self.reading(file) as path:
                if path.is_file():
                    return file
        raise CairnError(
            errno.ENOENT, f"{self.path} has none of {', '.join(WEIGHTS[self.role])}. {self._remedy()}"
        )

    def settings(self, file: str, shape: type[T], absent: bytes = b"{}") -> T:
        with self.reading(file) as path:
            return msgspec.json.decode(path.read_bytes() if path.exists() else absent, type=shape)

    @contextmanager
    def reading(self, file: str) -> Iterator[Path]:
        try:
            yield self.path / file
        except CairnError:
            raise
        # The runtimes' errors share no narrower base.
        except Exception as error:
            reason = " ".join(str(error).split())[:300]
            raise CairnError(
                errno.EIO, f"{self.path / file} is missing, damaged or unusable ({reason}). {self._remedy()}"
            ) from error

    def unsupported(self, reason: str) -> CairnError:
        return CairnError(
            errno.EINVAL, f"{self.name} cannot be the {self.role}: {reason}. Choose another model."
        )

    def _remedy(self) -> str:
        if Path(self.name).is_absolute():
            return "Copy the model into that folder again, or choose another."
        return f"Remove {self.path}, and the model will be downloaded again."


class _Pin(NamedTuple):
    revision: str = "main"
    weights: str | None = None
    max_tokens: int | None = None


_PINS = {
    # The length is that of sentence-transformers/all-MiniLM-L6-v2, of which this is an export.
    (DEFAULT_EMBEDDER.name, "embedder"): _Pin("751bff37182d3f1213fa05d7196b954e230abad9", max_tokens=256),
    (DEFAULT_RERANKER.name, "reranker"): _Pin(
        "233902d25c440f23af6f7d6e94d2946bac0bee0a", "model.safetensors"
    ),
}
_REPOSITORY = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_POLL = 0.1
_OR_A_FOLDER = "or give the absolute path of a folder that holds the model"


def fetch(name: str, role: Role, downloads: Path, timeout: float) -> Folder:
    """Finds a model's folder, and downloads it on first use. A folder that exists is complete."""
    try:
        if Path(name).is_absolute():
            if not Path(name).is_dir():
                raise CairnError(errno.ENOENT, f"There is no model at {name}. Check the folder's path.")
            return Folder(name, Path(name), role)
        if not _REPOSITORY.fullmatch(name) or "--" in name:
            raise CairnError(
                errno.EINVAL, f"{name!r} names no model. Give a hub repository as OWNER/NAME, {_OR_A_FOLDER}."
            )
        pin = _PINS.get((name, role), _Pin())
        path = downloads / "models" / f"{name.replace('/', '--')}.{role}.{pin.revision[:12]}"
        folder = Folder(name, path, role, pin.max_tokens)
        if not path.is_dir():
            _download_once(folder, pin, timeout)
    except OSError as error:
        raise CairnError(
            error.errno or errno.EIO,
            f"Cannot get the model {name}: {error}. Check that folder's permissions and free space.",
        ) from error
    return folder


def _download_once(folder: Folder, pin: _Pin, timeout: float) -> None:
    folder.path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = Path(f"{folder.path}.unfinished")
    deadline = time.monotonic() + timeout
    with Path(f"{folder.path}.lock").open("a") as lock:
        while not _try_lock(lock.fileno()):
            if time.monotonic() > deadline:
                raise OutageError(f"The model {folder.name} is still being downloaded. Try again shortly.")
            time.sleep(_POLL)
        if folder.path.is_dir():
            return
        shutil.rmtree(unfinished, ignore_errors=True)
        try:
            _download(folder, pin, unfinished, lock.fileno(), timeout)
            unfinished.rename(folder.path)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _download(folder: Folder, pin: _Pin, into: Path, lock: int, timeout: float) -> None:
    """In a process, because the hub's client has its own retries and output, and cannot be interrupted."""
    weights = (pin.weights,) if pin.weights else WEIGHTS[folder.role]
    script = Path(__file__).with_name("hub_download.py")
    arguments = [folder.name, pin.revision, str(into), ",".join(weights), ",".join(SETTINGS)]
    with subprocess.Popen(
        [sys.executable, "-P", str(script), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # Xet writes in bursts, which would look like a stall.
        env={**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"},
        # If this process dies, no other may touch the folder until the download has ended.
        pass_fds=[lock],
        text=True,
    ) as child:
        try:
            reason = _outcome(child, into, timeout)
        finally:
            child.kill()
    if child.returncode == 0:
        return
    if child.returncode in (errno.ENOENT, errno.ENOSPC):
        raise CairnError(
            child.returncode, f"Cannot download the model {folder.name}: {reason}, {_OR_A_FOLDER}."
        )
    raise OutageError(
        f"Cannot download the model {folder.name} ({reason or 'the download was interrupted'}). "
        f"Check the network, {_OR_A_FOLDER}."
    )


def _outcome(child: "subprocess.Popen[str]", into: Path, timeout: float) -> str:
    size, grew = 0, time.monotonic()
    while True:
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=_POLL)[0].strip()
        # The folder appears once the child has loaded its libraries, which is not waiting.
        if (now := _size(into)) != size or not into.exists():
            size, grew = now, time.monotonic()
        elif time.monotonic() - grew > timeout:
            return f"nothing arrived for {timeout:g} s"


def _size(folder: Path) -> int:
    total = 0
    for parent, _, files in os.walk(folder):
        for file in files:
            with suppress(FileNotFoundError):
                total += Path(parent, file).stat().st_size
    return total
