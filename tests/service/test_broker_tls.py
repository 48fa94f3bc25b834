import subprocess

import pytest
import redis

from cotea_jobs.queue import Queue
from cotea_jobs.settings import Settings
from tests.service.servers import eventually, free_port, program


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """Gives its port, and its certificate, which is self-signed and only for `localhost`."""
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=localhost"
    names = ["-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([program("openssl"), *request.split(), *names], cwd=folder, check=True)
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no"
    files = "--tls-cert-file cert --tls-key-file key"
    command = [program("redis-server"), *options.split(), *files.split(), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            with redis.Redis("127.0.0.1", port, ssl=True, ssl_cert_reqs="none") as client:
                eventually(client.ping, timeout=20, ignore=redis.ConnectionError)
            yield port, folder / "cert"
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("host", "query", "complaint"),
    [
        ("localhost", "", "self.signed certificate"),
        ("127.0.0.1", "?ssl_ca_certs={}", "IP address mismatch"),
        ("localhost", "?ssl_ca_certs={}", None),
        ("127.0.0.1", "?ssl_cert_reqs=none", None),
    ],
)
def test_the_brokers_certificate_and_name_are_checked(tls_redis, tmp_path, host, query, complaint):
    port, certificate = tls_redis
    url = f"rediss://{host}:{port}/0{query.format(certificate)}"
    celery = Queue(Settings(home=tmp_path, broker_url=url)).celery
    for connect in (celery.connection_for_read, celery.connection_for_write):
        with connect() as connection:
            if complaint:
                with pytest.raises(Exception, match=complaint):
                    connection.connect()
            else:
                assert connection.channel().client.ping()
