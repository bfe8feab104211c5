"""Reading a provider's failure: whether to retry it, and what to tell the user."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from retinue.models.protocol import ContextOverflow, Malformed, ModelError, Rejected

_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|prompt is too long|input is too long|request_too_large"
    r"|exceeds the maximum number of tokens|maximum (prompt|model) length"
    r"|reduce the length of the messages|exceeded model token limit|too many input tokens"
    r"|input token count.{0,30} exceeds|exceeds? (the )?context limit|prompt too long",
    re.IGNORECASE,
)
_PERMANENT = re.compile(
    r"invalid|authentication|permission|not_found|insufficient_quota|billing|content_filter|policy"
)


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    try:
        data = msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError):
        data = body.decode(errors="replace")
    if isinstance(data, list) and data:  # Google wraps its error in a list
        data = data[0]
    error = data.get("error") or data if isinstance(data, dict) else data
    failure = from_error(error, status, _retry_after(headers))
    advice = headers.get("x-should-retry")
    if advice == "true" and not (failure.transient or isinstance(failure, ContextOverflow)):
        return ModelError(str(failure), transient=True, wait=failure.wait)
    failure.transient = failure.transient and advice != "false"
    return failure


def from_error(error: Any, status: int | None = None, wait: float | None = None) -> ModelError:
    """`error` is the provider's error object, from a response or from inside a stream."""
    fields = error if isinstance(error, dict) else {"message": error}
    labels = f"{fields.get('type') or ''} {fields.get('code') or ''}".lower()
    if not status and str(fields.get("code")).isdecimal():
        status = int(fields["code"])
    text = " ".join(_explanation(fields).split())[:1000]
    wait = _retry_delay(fields) if wait is None else wait
    message = f"HTTP {status}: {text}" if status else text
    limited = status == 429 or "rate_limit" in labels
    if not limited and (status == 413 or _OVERFLOW.search(f"{labels} {text}")):
        return ContextOverflow(message)
    if "tool_use_failed" in labels or "json_validate_failed" in labels:  # the model's own slip
        return Malformed(message, transient=True)
    if "insufficient_quota" in labels:
        return ModelError(message)
    if status in (400, 422):
        return Rejected(message)
    transient = (
        status in (408, 409, 429) or status >= 500 if status else not _PERMANENT.search(labels)
    )
    return ModelError(message, transient=transient, wait=(wait or 0) if limited else wait)


def _explanation(fields: dict[str, Any]) -> str:
    """OpenRouter keeps the words of the provider behind it in `metadata.raw`."""
    said = str(fields.get("message") or fields.get("Message") or fields)
    metadata = fields.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    return f"{said}: {raw}" if raw else said


def _retry_delay(fields: dict[str, Any]) -> float | None:
    """Google's `RetryInfo`."""
    details = fields.get("details")
    for detail in details if isinstance(details, list) else ():
        delay = detail.get("retryDelay") if isinstance(detail, dict) else None
        if found := re.fullmatch(r"(\d+(\.\d+)?)s", str(delay)):
            return float(found[1])
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return max(0, float(milliseconds) / 1000)
        if not (value := headers.get("retry-after")):
            return None
        if value[0].isalpha():
            return max(0, parsedate_to_datetime(value).timestamp() - time.time())
        return max(0, float(value))
    except ValueError:
        return None
