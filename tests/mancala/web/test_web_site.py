"""How the page loads, its export and its server."""

import gzip
import http.client
import resource
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import client_data
import pytest
from browser import console_errors
from web_page import (
    START,
    champion_files,
    running,
    small_files,
    until,
)

from mancala.client.weights import KalahWeights
from mancala.settings import shipped_path
from mancala.web.server import FileServer
from mancala.web.site import WEIGHTS, serve, site_files, write_site
from selfplay_common.errors import InputError, RunError

# Loading


def test_bad_weights_give_one_line_in_which_their_text_stays_text(page):
    good = client_data.model().to_bytes(".bin")
    markup = "<b>chess</b>"
    named = KalahWeights(client_data.model().arrays, {"variant": "kalah-6-4"}).to_bytes(".bin")
    cases = {
        "the file is cut off or damaged": gzip.compress(good)[:5000],
        "it is not a weights file": b"<!doctype html>",
        "the array proj_w is missing": good.replace(b"proj_w", b"proj_x"),
        f"this page does not play {markup}": named.replace(
            b"\x09\0\0\0kalah-6-4", bytes([len(markup), 0, 0, 0]) + markup.encode()
        ),
    }
    for cause, weights in cases.items():
        with running(FileServer(small_files() | {WEIGHTS: weights}, 0)) as url:
            assert page.open(url) == "failed"
        assert page.find("#status").text == f"Cannot load {WEIGHTS}\n{cause}"


@pytest.mark.parametrize(
    "missing", ["main.js", "words.js", "worker.js", "kernel.js", "board.css", WEIGHTS]
)
def test_a_missing_file_is_named(page, missing):
    files = {name: content for name, content in small_files().items() if name != missing}
    with running(FileServer(files, 0)) as url:
        assert page.open(url) == "failed"
    assert page.find("#headline").text == f"Cannot load {missing}"
    console_errors(page.browser)  # The failed load is expected.


def test_a_damaged_script_is_not_blamed_on_the_weights(page):
    with running(FileServer(small_files() | {"kernel.js": b"export {"}, 0)) as url:
        assert page.open(url) == "failed"
    assert page.find("#headline").text == "Cannot start the page"
    console_errors(page.browser)


def test_loading_shows_how_much_of_the_weights_has_arrived(page, tmp_path):
    write_site(KalahWeights.load(shipped_path("champion")), tmp_path)
    size, seen = (tmp_path / WEIGHTS).stat().st_size, threading.Event()

    class Host(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            if self.path.endswith(WEIGHTS):
                output.write(source.read(1_000_000))
                seen.wait(60)
            super().copyfile(source, output)

    with running(ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=tmp_path))) as url:
        page.browser.get(url)
        until(lambda: page.find("#progress").get_property("value") == 1_000_000 / size)
        assert page.find("#downloaded").text == f"1.0 of {size / 1e6:.1f} MB"
        seen.set()
        assert page.wait("human", "failed") == "human"
    assert not page.find("#progress").is_displayed()


# The export


@pytest.mark.parametrize(
    "headers",
    [{}, {"Content-Encoding": "gzip"}, {"Content-Security-Policy": "default-src 'self'"}],
    ids=["plain", "content-encoding", "webassembly-forbidden"],
)
def test_the_export_plays_under_a_sub_path_of_another_host(page, tmp_path, headers):
    class Host(SimpleHTTPRequestHandler):
        def end_headers(self):
            for name, value in headers.items():
                if name != "Content-Encoding" or self.path.endswith(".gz"):
                    self.send_header(name, value)
            super().end_headers()

    write_site(client_data.model("v1_14_split"), tmp_path / "games" / "my kalah")
    with running(ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=tmp_path))) as url:
        assert page.open(url + "games/my%20kalah/") == "human"
        until(lambda: page.find("#outlook").text != "Weighing up")
    assert (page.state(), page.board()) == ("human", START)
    assert "14-24-16" in page.find("#about").text


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_export_replaces_an_earlier_one_and_keeps_other_files(tmp_path):
    (tmp_path / "CNAME").write_bytes(b"mine")
    write_site(client_data.model("v1_14_split"), tmp_path)
    write_site(client_data.model(), tmp_path)
    assert contents(tmp_path) == site_files(client_data.model()) | {"CNAME": b"mine"}
    unpacked = gzip.decompress((tmp_path / WEIGHTS).read_bytes())
    assert unpacked == client_data.model_path("v2_32x2").read_bytes()


@pytest.mark.parametrize("name", ["index.html", "main.js", WEIGHTS])
def test_an_export_refuses_to_overwrite_somebody_elses_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(InputError, match=f"{name} is not from an earlier export"):
        write_site(client_data.model(), tmp_path)
    for folder in (tmp_path / name, tmp_path / name / "below"):
        with pytest.raises(InputError, match="ot a directory"):
            write_site(client_data.model(), folder)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_disk_with_no_room_is_a_failure_and_not_bad_input(tmp_path):
    model, limits = client_data.model(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(RunError, match="cannot write the page"):
            write_site(model, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == {}


# The server


def test_the_server_serves_its_own_files_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.html").write_text("private")
    server = FileServer(champion_files(), 0)

    def ask(path, method="GET", **headers):
        connection = http.client.HTTPConnection(*server.server_address, timeout=60)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read()

    with running(server):
        assert server.socket.getsockname()[0] == "127.0.0.1"
        for name, content in champion_files().items():
            assert ask(f"/{name}") == (200, content)
        assert ask("/?from=link", Host="localhost:9000") == (200, champion_files()["index.html"])
        assert ask("/", "HEAD") == (200, b"")
        strangers = ["/notes.html", f"{tmp_path}/notes.html", "/../site.py", "/%2e%2e/site.py"]
        for path in [*strangers, "/site.py", "/page/", "/main.js/", "/main.js%00"]:
            assert ask(path)[0] == 404
        assert ask("/", Host="example.test")[0] == 421
        assert ask("/index.html", "PUT")[0] == 501


def test_a_port_that_is_taken_or_impossible_is_refused():
    announced = []
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port} is in use"):
            serve(client_data.model(), port, announced.append)
    with pytest.raises(InputError, match="expected 0 to 65535"):
        serve(client_data.model(), 65536, announced.append)
    assert announced == []
