"""`download`, against a server of the test's own on the loopback interface."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from minigluon.gluon.utils import check_sha1, download

CONTENT = b"weights" * 1000
SHA1 = hashlib.sha1(CONTENT).hexdigest()
WHOLE, CUT_SHORT, BUSY, MISSING = (200, CONTENT), (200, CONTENT[:9]), (503, b""), (404, b"")


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.replies.pop(0)
        self.send_response(status)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/files/net.bin?version=1"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize(
    ("path", "expected"),
    [(None, "net.bin"), (".", "./net.bin"), ("new/", "new/net.bin"), ("a/b/c", "a/b/c")],
)
def test_where_the_file_goes(server, path, expected):
    server.replies = [BUSY, CUT_SHORT, WHOLE]
    assert download(server.url, path, retries=2) == expected
    assert check_sha1(expected, SHA1)


def test_a_file_is_fetched_again_only_if_wrong_or_asked_for(server, tmp_path):
    (tmp_path / "net.bin").write_bytes(b"old")
    server.replies = [WHOLE, WHOLE]
    for options, left in [({}, 2), *[({"sha1_hash": SHA1}, 1)] * 2, ({"overwrite": True}, 0)]:
        download(server.url, **options)
        assert len(server.replies) == left


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([MISSING], "404"),
        ([BUSY, CUT_SHORT], "closed 6991 bytes early"),
        ([(200, CONTENT.upper())] * 2, f"expected {SHA1}"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_old_file(server, tmp_path, replies, message):
    (tmp_path / "net.bin").write_bytes(b"old")
    server.replies = list(replies)
    with pytest.raises(OSError, match=f"cannot download .*{message}"):
        download(server.url, sha1_hash=SHA1, retries=1)
    assert (os.listdir(), (tmp_path / "net.bin").read_bytes()) == (["net.bin"], b"old")


def test_bad_arguments(server, tmp_path):
    with pytest.raises(ValueError, match="starts with http"):
        download(tmp_path.as_uri())
    with pytest.raises(ValueError, match="does not end in a file name"):
        download(server.url.replace("net.bin", ".."))
    server.replies = [WHOLE]
    with pytest.warns(UserWarning, match="verify_ssl=False"):
        download(server.url, verify_ssl=False)
