"""PDF and DOCX, read in a child process: pdfium is not thread-safe, and a bad file can crash or hang it."""

import errno
import json
import os
import signal
import subprocess
import sys

from backends import CairnError
from backends.extras import lacking
from vfs.search.chunking.passage import Passage, Rendering, cut, storable

# Of the processor's time. The clock's says nothing of the file, since the indexer has a low priority.
SECONDS = 20
_CLOCK_SECONDS = 60
# What ends a process from outside, as a shutdown or a lack of memory does.
_ENDINGS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_PROGRAM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "extraction.py")
_REFUSALS = {
    "broken": (errno.EINVAL, "The file is damaged or is not a {}, so its text cannot be read."),
    "encrypted": (errno.EACCES, "The {} is encrypted, so save a copy without a password."),
    "large": (errno.EFBIG, "The {} holds too much to read, so split it into smaller files."),
    "slow": (errno.ETIMEDOUT, "The {} took too long to read, so split it into smaller files."),
    "textless": (errno.ENODATA, "The {} has no text, so if it is a scan, run OCR on it first."),
}


def pdf_passages(data: bytes, most_text: int) -> list[Passage]:
    return [
        passage._replace(line=page, last_line=page)
        for page, _, text in _blocks("PDF", data, most_text)
        for passage in cut(storable(text))
    ]


def docx_passages(data: bytes, most_text: int) -> list[Passage]:
    rendering = Rendering()
    for number, level, text in _blocks("DOCX", data, most_text):
        rendering.add(number, storable(text), level)
        rendering.end_paragraph()
    return rendering.passages()


def _blocks(kind: str, data: bytes, most_text: int) -> list[tuple[int, int, str]]:
    try:
        child = subprocess.run(
            # -P keeps this package's modules from hiding those of the standard library.
            [sys.executable, "-P", _PROGRAM, kind, str(SECONDS), str(most_text)],
            input=data,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # The caller's folder may be inside a mount. Ctrl-C there must not pass for a damaged file.
            cwd="/",
            start_new_session=True,
            timeout=_CLOCK_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise CairnError(errno.EAGAIN, f"This host was too busy to read the {kind} in time.") from None
    except subprocess.CalledProcessError as error:
        if -error.returncode in _ENDINGS:
            raise CairnError(errno.EAGAIN, f"The {kind} reader was killed.") from error
        raise _refusal("slow" if -error.returncode == signal.SIGPROF else "broken", kind) from error
    except OSError as error:
        raise CairnError(errno.EAGAIN, f"The {kind} reader could not start: {error.strerror}.") from error
    answer = json.loads(child.stdout)
    if not answer.get("blocks"):
        raise _refusal(answer.get("refused", "textless"), kind)
    return [(number, level, text) for number, level, text in answer["blocks"]]


def _refusal(reason: str, kind: str) -> CairnError:
    if reason == "unsupported":
        return CairnError(errno.ENOSYS, lacking("documents", f"Reading a {kind}"))
    code, message = _REFUSALS[reason]
    return CairnError(code, message.format(kind))
