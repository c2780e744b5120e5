"""The parts that a host may have left out, and how to add them."""

import errno
import shlex
import sys
from importlib.util import find_spec
from typing import Literal

from backends.errors import CairnError

Extra = Literal["documents", "embeddings", "server"]

# pyproject.toml's extras, with the module that each library brings. A test holds the two equal.
LIBRARIES: dict[Extra, dict[str, str]] = {
    "documents": {"lxml": "lxml>=5", "pypdfium2": "pypdfium2>=4.30", "docx": "python-docx>=1.1"},
    "embeddings": {
        "huggingface_hub": "huggingface-hub>=0.30,<3",
        "numpy": "numpy>=2",
        "onnxruntime": "onnxruntime>=1.20",
        "safetensors": "safetensors>=0.4",
        "tokenizers": "tokenizers>=1.0",
    },
    "server": {
        "hypercorn": "hypercorn>=0.17",
        "jinja2": "jinja2>=3.1",
        "markdown_it": "markdown-it-py>=3",
        "markupsafe": "markupsafe>=2.1",
        "mcp": "mcp>=2,<3",
        "starlette": "starlette>=0.47",
    },
}


def lacking(extra: Extra, subject: str) -> str:
    """The command names the libraries: no index has cairnfs, and the wheel that it came from may be gone."""
    command = shlex.join([sys.executable, "-m", "pip", "install", *LIBRARIES[extra].values()])
    return f"{subject} needs the {extra} extra. Add it with: {command}"


def require_extra(extra: Extra, subject: str) -> None:
    if not all(map(find_spec, LIBRARIES[extra])):
        raise CairnError(errno.ENOSYS, lacking(extra, subject))
