"""Reporting that a fast path is disabled."""

import logging

_package_logger = logging.getLogger("uav_yolo")


def log_fallback(change: str, error: Exception, logger: logging.Logger = _package_logger) -> None:
    """Log one line: the `change` of behaviour, and the `error` that caused it."""
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    logger.warning("%s: %s", change, reason)
