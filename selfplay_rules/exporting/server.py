"""An HTTP server on loopback for a fixed set of files. It never reads the disk."""

import errno
import socketserver
import sys
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import PurePosixPath
from typing import Any, Self

from selfplay_common.errors import InputError
from selfplay_rules.exporting.bundle import INDEX

LOOPBACK = "127.0.0.1"
MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".mjs": "text/javascript; charset=utf-8",
    ".wasm": "application/wasm",
    ".svg": "image/svg+xml",
    ".gz": "application/gzip",
}


class FileServer(socketserver.ThreadingTCPServer):
    """Listens from construction. Unlike `HTTPServer`, it does not ask DNS for its own name."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, port: int) -> None:
        self.files: dict[str, bytes] = {}
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise InputError(f"port {port} is in use; port 0 takes any free one") from error
            raise InputError(f"cannot listen on port {port}: {error.strerror}") from error

    def hold(self, files: Mapping[str, bytes]) -> Self:
        """Serve those of the files that a page can use."""
        self.files = {f"/{x}": files[x] for x in files if PurePosixPath(x).suffix in MEDIA_TYPES}
        return self

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.server_address[1]}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A tab that closes during a download is not worth a traceback.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: FileServer
    timeout = 60

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        path = f"/{INDEX}" if path == "/" else path
        # Another site can point its own name at loopback, and would then be let read the model.
        # The port is not checked, because a tunnel may change it.
        if self.headers.get("Host", "").lower().partition(":")[0] not in (LOOPBACK, "localhost"):
            self.send_error(HTTPStatus.MISDIRECTED_REQUEST, explain=f"Open {self.server.url}")
        elif path not in self.server.files:
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self._send(self.server.files[path], MEDIA_TYPES[PurePosixPath(path).suffix])

    do_HEAD = do_GET

    def _send(self, content: bytes, media_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")  # The next server may hold another model.
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""
