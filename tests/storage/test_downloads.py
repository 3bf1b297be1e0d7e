"""Tests the retries, mirrors, checksums and errors of downloads, against local servers."""

import hashlib
import socket
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pooch
import pytest

from robustlens import RobustlensError
from robustlens.storage.downloads import RETRIES, download

CONTENT = bytes(range(256)) * 100
CHECKSUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


@pytest.fixture
def host(monkeypatch):
    """Yield a function that starts a loopback server and returns its address.

    The server gives the listed answers in turn, and then repeats the last answer.
    """
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch.core.time, "sleep", lambda seconds: None)
    servers = []

    def start(*answers):
        waiting = list(answers)

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                answer = waiting.pop(0) if len(waiting) > 1 else waiting[0]
                body = b"<html>Please log in</html>" if answer == "page" else CONTENT
                self.send_response(503 if answer == "busy" else 200)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body[:1000] if answer == "cut" else body)

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        Thread(target=servers[-1].serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/data.bin"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("fault", ["cut", "busy", "page"])
def test_a_passing_fault_is_retried(host, tmp_path, fault):
    url = host(*[fault] * RETRIES, "whole")
    assert download([url], CHECKSUM, tmp_path / "new" / "data.bin", "DIR").read_bytes() == CONTENT


def test_a_mirror_stands_in_and_is_held_to_the_checksum(host, tmp_path):
    urls = [host("busy"), host("page"), host("whole")]
    assert download(urls, CHECKSUM, tmp_path / "data.bin", "DIR").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("fault", "checksum", "reason"),
    [
        ("cut", CHECKSUM, "cut short"),
        ("cut", None, "cut short"),
        ("page", CHECKSUM, "wrong checksum"),
        ("busy", None, "HTTP 503"),
    ],
)
def test_a_lasting_fault_keeps_nothing_and_says_where_to_put_the_file(
    host, tmp_path, fault, checksum, reason
):
    url = host(fault)
    with pytest.raises(RobustlensError, match=rf"{url} \({reason}\).*save it as DIR/data\.bin"):
        download([url], checksum, tmp_path / "data.bin", "DIR/data.bin")
    assert not list(tmp_path.iterdir())


def test_those_who_share_the_folder_can_read_a_download(host, tmp_path):
    tmp_path.chmod(0o750)
    assert (
        download([host("whole")], CHECKSUM, tmp_path / "data.bin", "").stat().st_mode & 0o777
        == 0o640
    )


def test_a_server_that_falls_silent_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch.core.time, "sleep", lambda seconds: None)
    monkeypatch.setattr(pooch.downloaders, "DEFAULT_TIMEOUT", 0.05)  # New in pooch 1.8.1.
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(RobustlensError, match="no connection"),
    ):
        download([f"http://127.0.0.1:{silent.getsockname()[1]}/a"], None, tmp_path / "a", "DIR")


def test_a_failure_of_tls_is_not_called_a_missing_connection(host, tmp_path):
    with pytest.raises(RobustlensError, match="certificate"):
        download([host("whole").replace("http:", "https:")], None, tmp_path / "a", "DIR")
