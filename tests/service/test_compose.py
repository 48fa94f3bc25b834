"""Runs the compose file's own commands, settings and health checks, with no containers.

Only what Docker would provide is swapped: host names, ports and mounted folders. A private
Postgres stands in for the image, which sets itself up from its variables.
"""

import json
import secrets
import shutil
import subprocess
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from cotea_client import Client, ServerError
from tests.service.servers import eventually, free_port, program
from tests.service.stack import CLASSES, QUICK_JOB, environment

ROOT = Path(__file__).parents[2]
SECRETS = ["COTEA_API_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD"]


def read_compose(variables, folder=ROOT):
    command = [program("docker-compose"), "--env-file", ".env.example", "--profile", "gpu"]
    inherited = {k: v for k, v in environment().items() if k not in SECRETS}
    return subprocess.run(
        [*command, "config", "--format", "json"],
        cwd=folder,
        env=inherited | variables,
        capture_output=True,
        text=True,
    )


@pytest.fixture
def variables(data_root):
    return {name: secrets.token_hex(16) for name in SECRETS} | {"COTEA_DATA_DIR": str(data_root)}


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(variables, missing):
    del variables[missing]
    result = read_compose(variables)
    assert result.returncode != 0
    assert missing in result.stderr


def test_only_the_api_is_published_and_only_on_loopback(variables):
    services = json.loads(read_compose(variables).stdout)["services"]
    ports = [(name, p["host_ip"]) for name, s in services.items() for p in s.get("ports", [])]
    assert ports == [("api", "127.0.0.1")]
    for key in ["command", "environment", "volumes", "healthcheck"]:
        assert services["gpu-worker"][key] == services["worker"][key]


def test_what_is_in_dotenv_reaches_the_containers(variables, tmp_path):
    given = {"HF_TOKEN": "hf_x", "AWS_SESSION_TOKEN": "y", "COTEA_SLOTS": "2", "COTEA_HOME": "/z"}
    for name in ("docker-compose.yml", ".env.example"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".env").write_text("".join(f"{k}={v}\n" for k, v in (variables | given).items()))
    services = json.loads(read_compose(variables, tmp_path).stdout)["services"]
    for name in ("api", "worker", "gpu-worker"):
        found = services[name]["environment"]
        assert {key: found.get(key) for key in given} == given | {"COTEA_HOME": "/var/lib/cotea"}
        assert bool(found.get("COTEA_API_KEY")) == (name == "api")


def test_the_image_pins_every_dependency_and_torch_stays_below_untested_versions():
    lines = (ROOT / "docker/constraints.txt").read_text().splitlines()
    pins = (line.split("==") for line in lines if not line.startswith("#"))
    pinned = {canonicalize_name(name): Version(version) for name, version in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    for name, versions in needed.items():
        assert pinned[canonicalize_name(name)] in versions
    assert f"{pinned['torch'].major}.{pinned['torch'].minor + 1}" not in needed["torch"]


def test_its_commands_run_a_job(variables, postgres, data_root, tmp_path):
    variables["POSTGRES_PASSWORD"] = postgres.password
    services = json.loads(read_compose(variables).stdout)["services"]
    postgres.new_database(services["postgres"]["environment"]["POSTGRES_DB"])
    program("redis-server")
    ports = {"5432": postgres.port, "6379": free_port(), "8000": free_port()}
    mounts = {
        volume["target"]: volume["source"] if volume["type"] == "bind" else tmp_path / "volume"
        for volume in services["api"]["volumes"]
    }
    assert services["worker"]["volumes"] == services["api"]["volumes"]
    whole = mounts | ports | {"0.0.0.0": "127.0.0.1", "/tmp/cotea-worker": tmp_path / "alive"}

    def local(text):
        text = text.replace("$$", "$").replace("@postgres:", "@127.0.0.1:")
        text = text.replace("@redis:", "@127.0.0.1:")
        for inside, outside in ports.items():
            text = text.replace(f":{inside}/", f":{outside}/").replace(
                f" {inside} ", f" {outside} "
            )
        return str(whole.get(text, text))

    def start(name, command):
        given = services[name]["environment"].items()
        settings = {key: local(value) for key, value in given if value is not None}
        env = environment(niceness=0) | settings
        executable = shutil.which(command[0], path=env["PATH"]) or program(command[0])
        return subprocess.Popen([executable, *map(local, command[1:])], env=env, cwd=tmp_path)

    def is_healthy(name):
        kind, *check = services[name]["healthcheck"]["test"]
        return start(name, ["sh", "-c", *check] if kind == "CMD-SHELL" else check).wait() == 0

    url = f"http://127.0.0.1:{ports['8000']}"
    with ExitStack() as running:
        assert is_healthy("postgres")
        assert start("migrate", services["migrate"]["command"]).wait(60) == 0
        for name in ["redis", "worker", "api"]:
            assert not is_healthy(name)
            extra = ["--bind", "127.0.0.1"] if name == "redis" else []
            process = running.enter_context(start(name, services[name]["command"] + extra))
            running.callback(process.terminate)
            eventually(lambda name=name: is_healthy(name))

        with Client(url) as stranger, pytest.raises(ServerError, match="key"):
            stranger.jobs()
        client = running.enter_context(Client(url, variables["COTEA_API_KEY"]))
        assert client.wait(client.submit(QUICK_JOB).id, timeout=300).status == "succeeded"
        image = data_root / "target/test/red/7.png"
        assert client.predict(image).predictions[0].label in CLASSES
