"""The script that `folder.py` runs. On failure it prints the reason, and exits with an errno."""

import errno
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from huggingface_hub import constants, hf_hub_download, model_info
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

# The client's default of 10 MiB would hide a slow download's progress.
_CHUNK = 64 * 1024


def download(name: str, revision: str, into: Path, weights: list[str], settings: list[str]) -> None:
    constants.DOWNLOAD_CHUNK_SIZE = _CHUNK
    into.mkdir()
    repository = model_info(name, revision=revision)
    offered = {file.rfilename for file in repository.siblings or ()}
    best = next((file for file in weights if file in offered), None)
    if best is None or "tokenizer.json" not in offered:
        lacking = "no tokenizer.json" if best else f"none of {', '.join(weights)}"
        _fail(errno.ENOENT, f"it has {lacking}. Choose a repository with an ONNX export")
    # A large ONNX model keeps its tensors in a second file.
    for file in (*settings, best, f"{best}_data", f"{best}.data"):
        if file in offered:
            with Path(hf_hub_download(name, file, revision=repository.sha, local_dir=into)).open(
                "rb"
            ) as saved:
                os.fsync(saved.fileno())
    shutil.rmtree(into / ".cache", ignore_errors=True)


def _fail(code: int, reason: str) -> NoReturn:
    sys.stdout.write(reason)
    sys.exit(code)


def main(name: str, revision: str, into: str, weights: str, settings: str) -> None:
    # The client's messages are not passed on, because they may hold a signed URL or a proxy's password.
    try:
        download(name, revision, Path(into), weights.split(","), settings.split(","))
    except HFValidationError:
        _fail(errno.ENOENT, "no repository can have that name. Check it")
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            _fail(
                errno.ENOENT,
                f"the hub does not offer it (HTTP {status}). Check its name, set HF_TOKEN if it is private",
            )
        _fail(errno.EIO, f"the hub answered HTTP {status}")
    except Exception as error:  # noqa: BLE001
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail(errno.ENOSPC, f"{Path(into).parent} is full. Free some space")
        _fail(errno.EIO, f"the hub cannot be reached: {type(error).__name__}")


if __name__ == "__main__":
    main(*sys.argv[1:])
