"""Keeping the passwords in MLflow's addresses out of what is printed and stored."""

import os
import re
from itertools import groupby
from urllib.parse import unquote

MASK = "***"
# People leave `/`, `@` and `#` unescaped, so a password runs up to the last `@`.
_PASSWORD = re.compile(r"(://[^/:\s]*:)(\S*)(?=@)")
_TOKEN_AS_USER = re.compile(r"(https?://)([^:?\s]+)(?=@)")
_IN_QUERY = re.compile(r"(?i)([?&;]\w*(?:pass|pwd|secret|token|key|odbc_connect)\w*=)([^&\s]+)")
_PATTERNS = _IN_QUERY, _PASSWORD, _TOKEN_AS_USER
_ADDRESSES = "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"
_SECRETS = "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN"


def without_password(text: str) -> str:
    """The text, with the secrets of any URI in it masked."""
    for address in filter(None, map(os.environ.get, _ADDRESSES)):
        text = text.replace(address, _masked(address))
    return _masked(text, whole=False)


def without_secrets(message: str) -> str:
    """A library's error, which may quote a piece of a password that it took for a host."""
    secrets = [os.environ.get(name, "") for name in _SECRETS]
    for address in (_joined(os.environ.get(name, "")) for name in _ADDRESSES):
        secrets += [found[2] for pattern in _PATTERNS for found in pattern.finditer(address)]
    pieces = {
        piece
        for secret in secrets
        for form in (secret, unquote(secret))
        for piece in (form, *re.split(r"[/@:;=?#&+%\s\[\]]", form))
    }
    message = without_password(message)
    for piece in sorted(filter(None, pieces), key=len, reverse=True):
        alone = rf"(?:(?<!\w)|(?<=%[0-9A-F]{{2}})){re.escape(piece)}(?!\w)"
        message = re.sub(alone, MASK, message, flags=re.IGNORECASE)
    return message


def _masked(text: str, whole: bool = True) -> str:
    """If the text is one `whole` URI, its password may hold spaces too."""
    joined = _joined(text) if whole else text
    spans = [found.span(2) for pattern in _PATTERNS for found in pattern.finditer(joined)]
    hidden = {place for span in spans for place in range(*span)}  # They may overlap.
    runs = groupby(enumerate(joined), lambda item: item[0] in hidden)
    parts = (MASK if secret else "".join(letter for _, letter in run) for secret, run in runs)
    return "".join(parts) if hidden else text


def _joined(address: str) -> str:
    return address.replace(" ", "%20")
