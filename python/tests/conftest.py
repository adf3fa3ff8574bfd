import os
import socket
import ssl
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
import trustme

import paceline
from server import Server


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch, tmp_path):
    """Keep each test, and the processes that it starts, from the user's settings and budgets."""
    for name in os.environ:
        prefixes, endings = ("PACELINE_", "BRITECORE_", "SSL_CERT_"), ("_PROXY", "_CA_BUNDLE")
        if name.startswith(prefixes) or name.upper().endswith(endings):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PACELINE_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("PACELINE_CONFIG", "none")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start_server():
    servers = []
    yield lambda tls=None: servers.append(Server(tls)) or servers[-1]
    for server in servers:
        server.stop()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def other(start_server):
    """A second origin."""
    return start_server()


@pytest.fixture
def dead_url():
    """A port of our own that refuses connections."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


@pytest.fixture
def secure(start_server, tmp_path):
    """An HTTPS server with a private authority, which wants a client's certificate."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    ca, cert, key = (str(tmp_path / name) for name in ("ca.pem", "cert.pem", "key.pem"))
    identity = authority.issue_cert("client.test")
    authority.cert_pem.write_to_path(ca)
    identity.cert_chain_pems[0].write_to_path(cert)
    identity.private_key_pem.write_to_path(key)
    return SimpleNamespace(server=start_server(context), ca=ca, cert=(cert, key))


@pytest.fixture
def client(server):
    return paceline.Client(base_url=server.url, rate="off", backoff=0)


@pytest.fixture
def run_python(tmp_path):
    """Run a script in a new interpreter, check that it ends cleanly, and return what it printed."""

    def run(source, *arguments):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        command = [sys.executable, "-W", "error::ResourceWarning", script, *map(str, arguments)]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout.strip()

    return run
