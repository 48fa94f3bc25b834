import json
import os
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from cotea_cli.main import main
from tests.service.calls import zipped
from tests.service.servers import free_port, program
from tests.service.stack import Stack

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as another user")


@pytest.fixture(scope="module")
def keyless(tmp_path_factory, data_root):
    """Its home was there before it, and is open to everyone."""
    with tempfile.TemporaryDirectory() as home:
        Path(home).chmod(0o755)
        stack = Stack(tmp_path_factory.mktemp("keyless"), data_root, serve_options=["--no-worker"])
        stack.home = Path(home)
        with stack:
            yield stack


def curl(url, *options, user=None):
    command = [program("curl"), "-q", "-s", "--noproxy", "*", *options, url]
    return json.loads(subprocess.run(command, user=user, capture_output=True, check=True).stdout)


@as_root
def test_without_a_key_only_the_servers_own_user_is_answered(keyless):
    mapped = keyless.url.replace("127.0.0.1", "[::ffff:127.0.0.1]")
    for url in (keyless.url, mapped):
        assert curl(f"{url}/files", "-H", "Host: localhost")["total"] == 2
        answer = curl(f"{url}/files", "-H", "Host: localhost", user=NOBODY)
        assert answer.get("error", {}).get("code") == "user_not_allowed"
    assert curl(f"{keyless.url}/health", user=NOBODY)["status"] == "ok"


@as_root
def test_a_forwarded_address_counts_for_nothing(keyless):
    with socket.create_connection(("127.0.0.1", httpx.URL(keyless.url).port)) as owners:
        header = f"X-Forwarded-For: 127.0.0.1:{owners.getsockname()[1]}"
        answer = curl(f"{keyless.url}/files", "-H", header, user=NOBODY)
    assert answer.get("error", {}).get("code") == "user_not_allowed"
    assert curl(f"{keyless.url}/files", "-H", "X-Forwarded-For: 192.0.2.1")["total"] == 2


def test_what_the_home_holds_is_closed_to_other_users(keyless):
    httpx.post(f"{keyless.url}/datasets", content=zipped({"a.txt": "a"})).raise_for_status()
    kept = [path for path in keyless.home.iterdir() if not path.name.startswith("broker")]
    assert {"cotea.db", "cotea.db-wal", "artifacts", "tmp"} <= {path.name for path in kept}
    has_content = (path for path in kept if path.suffix not in (".lock", ".reserve"))
    assert [path for path in has_content if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize("unavailable", ["_ask_kernel", "_search_tables"])
@pytest.mark.parametrize(
    ("host", "dialled"), [("127.0.0.1",) * 2, ("::1",) * 2, ("127.0.0.1", "::ffff:127.0.0.1")]
)
def test_a_connections_owner_is_known_only_while_it_is_open(
    monkeypatch, unavailable, host, dialled
):
    from cotea_api.middleware import socket_owner

    monkeypatch.setattr(socket_owner, unavailable, lambda *_: None)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as listener:
        server = listener.getsockname()[:2]
        client = socket.create_connection((dialled, server[1]))
        accepted, address = listener.accept()
        with accepted:
            with client:
                assert socket_owner.owner_of(address[:2], server) == os.geteuid()
            assert socket_owner.owner_of(address[:2], server) is None
            assert socket_owner.owner_of(server, (host, 1)) is None  # It only listens.


def test_a_system_that_hides_owners_needs_a_key(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("cotea_api.middleware.socket_owner.owner_of", lambda *_: None)
    monkeypatch.setattr("cotea_cli.commands.serve.exit_on_signals", lambda: None)
    assert main(["serve", "--home", str(tmp_path), "--port", str(free_port())]) != 0
    assert "COTEA_API_KEY" in capsys.readouterr().err
