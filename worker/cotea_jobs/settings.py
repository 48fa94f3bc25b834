"""What an operator can set. Each field is also read from `COTEA_<NAME>`."""

import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, ByteSize, Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from cotea_core.schemas.limits import MAX_ARCHIVE_BYTES

HOME_FOLDERS = ("artifacts", "cache", "copies", "scratch", "tmp")
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
_S3_PLACE = re.compile(r"s3://[A-Za-z0-9][\w.-]*(/(?!\.\.?(/|$))[^/*?\x00-\x1f]+)*/?")
_DATABASE = "cotea.db"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="COTEA_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    home: Folder = Path("~/.cotea")
    data_root: Folder = Field(default_factory=lambda fields: fields["home"] / "data")
    data_root_id: str | None = None
    """A name that tells this data root from others. None means its path."""
    database_url: SecretStr | None = None
    """The database's URL. None means a SQLite file in the home."""
    broker_url: SecretStr | None = None
    """The broker's URL. None means another SQLite file in the home."""
    artifact_store: str | None = None
    """Where artifacts are kept: a folder, or `s3://BUCKET/PREFIX`. None means in the home."""
    s3_prefixes: Annotated[tuple[str, ...], NoDecode] = ()
    """The only remote places that jobs may read. Each ends in a slash."""
    copies_size: ByteSize = ByteSize(20 * 2**30)
    log_format: Literal["json", "text"] | None = None
    """The log's format. None means text on a terminal, and JSON elsewhere."""

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    api_key: SecretStr | None = None
    predict_key: SecretStr | None = None
    max_upload_size: ByteSize = Field(ByteSize(MAX_ARCHIVE_BYTES), gt=0, le=MAX_ARCHIVE_BYTES)
    max_body_size: ByteSize = Field(ByteSize(100 * 2**20), gt=0)
    max_pending_predictions: int = Field(128, ge=1)
    max_loaded_models: int = Field(4, ge=1)
    serving_device: Literal["cpu", "cuda"] = "cpu"
    """Where /predict computes. The default leaves the GPU's memory to training."""

    slots: int | None = Field(None, ge=1)
    """How many stages a worker runs at once. None means one per GPU, or else one."""
    niceness: int = Field(5, ge=0, le=19)
    cache_size: ByteSize = ByteSize(20 * 2**30)
    checkpoint_seconds: float = Field(60, gt=0)
    lease_seconds: float = Field(60, ge=3)
    stall_seconds: float = Field(3600, gt=0)
    stop_seconds: float = Field(20, gt=0)
    max_retries: int = Field(3, ge=0)
    heartbeat_file: Path | None = None

    @field_validator("artifact_store")
    @classmethod
    def _folder_or_bucket(cls, place: str | None) -> str | None:
        if place is None:
            return None
        return _s3_place(place) if "://" in place else str(Path(place).expanduser().resolve())

    @field_validator("s3_prefixes", mode="before")
    @classmethod
    def _split_prefixes(cls, prefixes: str | tuple[str, ...]) -> tuple[str, ...]:
        listed = prefixes.split(",") if isinstance(prefixes, str) else prefixes
        return tuple(_s3_place(prefix.strip()) for prefix in listed if prefix.strip())

    @field_validator("predict_key")
    @classmethod
    def _needs_another_key(cls, key: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if key is not None and info.data.get("api_key") in (None, key):
            raise ValueError("Set COTEA_API_KEY too, to another value")
        return key

    def as_environment(self) -> dict[str, str]:
        """The variables from which another process reads the same settings."""
        return {f"COTEA_{name.upper()}": _text(value) for name, value in self if value is not None}


def make_private_home(home: Path) -> Path:
    """Creates the home. If it exists and is open to others, its contents are made private."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if home.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH):
        for name in HOME_FOLDERS:
            (home / name).mkdir(mode=0o700, exist_ok=True)
        (home / _DATABASE).touch(mode=0o600)  # SQLite gives its other files the same mode.
        for path in (*(home / name for name in HOME_FOLDERS), *home.glob(f"{_DATABASE}*")):
            with suppress(FileNotFoundError, PermissionError):  # It just went, or is another's.
                path.chmod(path.stat().st_mode & stat.S_IRWXU)
    return home


def _s3_place(place: str) -> str:
    """The S3 prefix with a final slash, without which `s3://data` would allow `s3://database`."""
    if not _S3_PLACE.fullmatch(place):
        raise ValueError("Write it as s3://BUCKET or s3://BUCKET/FOLDER, with no wildcards")
    return place.removesuffix("/") + "/"


def _text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return ",".join(value) if isinstance(value, tuple) else str(value)
