"""A stand-in for the internet: one loopback proxy that answers for every `*.test` host itself."""

import contextlib
import os
import ssl
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from treadle.coder import addresses

HOSTS = ["pypi", "files", "npm", "crates", "go", "git", "site", "other"]
TRUST = ("SSL_CERT_FILE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS")


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with contextlib.suppress(OSError):
            if self.path.endswith(":443"):
                with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
                    Handler(inner, self.client_address, self.server)
            else:
                Handler(self.connection, self.client_address, self.server)

    def do_GET(self):
        self.server.seen.append((self.headers["Host"], self.headers["Proxy-Authorization"]))
        return self.run_git() if ".git/" in self.path else super().do_GET()

    def do_POST(self):
        return self.run_git() if ".git/" in self.path else self.answer(200, [], self.body())

    def translate_path(self, path):
        host = self.headers["Host"].partition(":")[0]
        return f"{self.server.folder}/{host}{unquote(urlsplit(path).path)}"

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def run_git(self):
        url = urlsplit(self.path)
        if "private" in url.path and not self.headers["Authorization"]:
            self.body()
            return self.answer(401, [("WWW-Authenticate", 'Basic realm="git"')], b"")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": f"{self.server.folder}/git.test",
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        backend = ["git", "http-backend"]
        output = subprocess.run(backend, input=self.body(), env=variables, capture_output=True)
        head, _, body = output.stdout.partition(b"\r\n\r\n")
        return self.answer(200, [line.split(": ") for line in head.decode().split("\r\n")], body)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A folder with a certificate authority, and a certificate from it for `HOSTS`."""
    folder = tmp_path_factory.mktemp("authority")
    names = ",".join(f"DNS:{host}.test" for host in HOSTS)
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2"
    script = (
        f"{make} -keyout ca.key -out ca.pem -subj /CN=authority -addext keyUsage=keyCertSign &&"
        f"{make} -keyout key.pem -out cert.pem -subj /CN=test -CA ca.pem -CAkey ca.key "
        f"-addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
    )
    subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def resolver(monkeypatch):
    """Treadle finds only the hosts that a test adds to `known`. `asked` has each look-up."""

    async def look_up(host):
        look_up.asked.append(host)
        if host not in look_up.known:
            raise OSError("unknown host")
        return look_up.known[host]

    look_up.known = {}
    look_up.asked = []
    monkeypatch.setattr(addresses, "look_up", look_up)
    return look_up


@pytest.fixture
def internet(tmp_path, home, authority, resolver, monkeypatch):
    """The server, set as the user's own proxy. It serves `folder/HOST/PATH`, and lists `seen`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder = tmp_path / "internet"
        server.seen = []
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(authority / "cert.pem", authority / "key.pem")
        for host in ("site.test", "other.test", "localhost", "127.0.0.1"):
            (server.folder / host).mkdir(parents=True)
            (server.folder / host / "page").write_text(f"from {host}")
        (home / "ca.pem").write_bytes((authority / "ca.pem").read_bytes())
        for name in (*TRUST, "CARGO_HTTP_CAINFO"):
            monkeypatch.setenv(name, str(home / "ca.pem"))
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
