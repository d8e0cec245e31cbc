"""Caffe's log, in the form that its scripts parse."""

import logging
import sys
from datetime import datetime

logger = logging.getLogger("caffelab")

_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)  # by glog's numbers


class GlogHandler(logging.Handler):
    """Writes `I0104 10:51:14.123456  4242 solver.py:80] message` to standard error."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created)
        prefix = f"{record.levelname[0]}{time:%m%d %H:%M:%S.%f} {record.process:5} {record.filename}:{record.lineno}]"
        return f"{prefix} {record.getMessage()}"

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


_handler = GlogHandler()


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Log messages of glog's `level` and above (0 info, 1 warning, 2 error), to standard error if `stderr` is true."""
    logger.setLevel(_LEVELS[min(max(level, 0), 3)])
    (logger.addHandler if stderr else logger.removeHandler)(_handler)


def log(message: str) -> None:
    """Log `message` at the info level."""
    logger.info("%s", message, stacklevel=2)
