"""How the page loads, and its server."""

import gzip
import http.client
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browser import console_errors
from exports import model_of, named, site_of, written
from web_page import running, serving, small_files, until

from selfplay_common.errors import InputError
from selfplay_rules.exporting.server import FileServer


def test_bad_weights_give_one_line(page):
    files, other = site_of("connect4"), small_files()
    name = named(files, "weights")
    damaged = bytearray(gzip.decompress(files[name]))
    damaged[-999] ^= 1
    cases = [
        (one, "are cut off or damaged")
        for one in (files[name][:5000], b"<!doctype html>", bytes(damaged))
    ]
    for weights, cause in [
        *cases,
        (other[named(other, "weights")], "are from another export than this library"),
    ]:
        with serving(files | {name: weights}) as url:
            assert page.open(url) == "failed"
        assert page.find("#status").text == f"Cannot load {name}\nthe weights {cause}"


@pytest.mark.parametrize(
    "kind", ["main", "grid", "worker", "player", "relaxed", "board", "weights"]
)
def test_a_missing_file_is_named(page, kind):
    missing = named(files := dict(site_of("connect4")), kind)
    del files[missing]
    with serving(files) as url:
        assert page.open(url) == "failed"
    assert page.find("#headline").text == f"Cannot load {missing}"
    console_errors(page.browser)  # The failed load is expected.


def test_a_damaged_script_is_not_blamed_on_the_weights(page):
    files = site_of("connect4")
    with serving(files | {named(files, "grid"): b"export {"}) as url:
        assert page.open(url) == "failed"
    assert page.find("#headline").text == "Cannot start the page"
    console_errors(page.browser)


def hosted(host, folder):
    return running(ThreadingHTTPServer(("127.0.0.1", 0), partial(host, directory=folder)))


def test_loading_shows_how_much_of_the_weights_has_arrived(page, tmp_path):
    name = named(files := site_of("connect4"), "weights")
    size, seen = len(files[name]), threading.Event()

    class Host(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            if self.path.endswith(name):
                output.write(source.read(300_000))
                seen.wait(60)
            super().copyfile(source, output)

    with hosted(Host, written(files, tmp_path)) as url:
        page.browser.get(url)
        until(lambda: page.find("#progress").get_property("value") == 300_000 / size)
        assert page.find("#downloaded").text == f"0.3 of {size / 1e6:.1f} MB"
        seen.set()
        assert page.wait("human", "failed") == "human"
    assert not page.find("#progress").is_displayed()


@pytest.mark.parametrize("ending", ["/", "", "/index.html"])
def test_it_plays_under_a_sub_path_of_a_host_that_encodes_and_never_redirects(
    page, tmp_path, ending
):
    class Host(SimpleHTTPRequestHandler):
        def send_head(self):
            self.path += "/" * self.path.endswith("four")
            return super().send_head()

        def end_headers(self):
            if self.path.endswith(".gz"):
                self.send_header("Content-Encoding", "gzip")
            super().end_headers()

    written(site_of("connect4"), tmp_path / "games" / "my four")
    with hosted(Host, tmp_path) as url:
        assert page.open(f"{url}games/my%20four{ending}") == "human"
        assert page.find(".cell").size["width"] > 40
    # A browser may ask for the files by their bare names before it runs the page's first script.
    assert all("404" in error and not ending for error in console_errors(page.browser))


def test_the_server_serves_its_own_files_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.html").write_text("private")
    server = FileServer(0).hold(files := site_of("connect4"))

    def ask(path, method="GET", **headers):
        connection = http.client.HTTPConnection(*server.server_address, timeout=60)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read()

    with running(server):
        assert server.socket.getsockname()[0] == "127.0.0.1"
        for name in ("index.html", "player.mjs", named(files, "plain"), named(files, "weights")):
            assert ask(f"/{name}") == (200, files[name])
        assert ask("/?from=link", Host="localhost:9000") == (200, files["index.html"])
        assert ask("/", "HEAD") == (200, b"")
        strangers = ["/notes.html", f"{tmp_path}/notes.html", "/../site.py", "/%2e%2e/site.py"]
        for path in [*strangers, "/export.json", "/web/", "/player.mjs/", "/player.mjs%00"]:
            assert ask(path)[0] == 404
        assert ask("/", Host="example.test")[0] == 421
        assert ask("/index.html", "PUT")[0] == 501


def test_a_port_that_is_taken_or_impossible_is_refused():
    announced = []
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port} is in use"):
            model_of("connect4").serve(port, announced.append)
    with pytest.raises(InputError, match="from 0 to 65,535"):
        model_of("connect4").serve(65536, announced.append)
    assert announced == []
