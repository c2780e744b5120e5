"""The log of a mount, the server or a worker: lines of text, or of JSON, on standard error."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from types import TracebackType

from vfs.host.settings import wants_json_logs

log = logging.getLogger(__name__)

# What a caller may give as `extra`.
_EXTRAS = ("errno", "path")

_fields: dict[str, str] = {}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "logger": record.name,
            "pid": record.process,
            **_fields,
            **{key: value for key in _EXTRAS if (value := getattr(record, key, None))},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        # Escaping all but ASCII keeps any name, in any locale, on one line.
        return json.dumps(line)


def start_logging(role: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    if wants_json_logs():
        add_to_log_lines(role=role)
        logging.root.handlers[0].setFormatter(_JsonLines())
        logging.captureWarnings(True)
        sys.excepthook = _log_crash
        threading.excepthook = lambda ended: log.error("a thread failed", exc_info=ended.exc_value)


def add_to_log_lines(**fields: str) -> None:
    _fields.update(fields)


def _log_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    log.critical("the process failed", exc_info=(kind, error, trace))
