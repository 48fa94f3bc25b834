"""Who may call the API: whoever has the key or, with none, the server's own user."""

import ipaddress
import os
import secrets
from collections.abc import Callable
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from cotea_api.dashboard import ASSETS
from cotea_api.errors import ApiError, error_response
from cotea_api.middleware.socket_owner import can_tell_owners, owner_of
from cotea_core.errors import CoteaError
from cotea_jobs.settings import Settings

DOCS_ASSETS = "/docs/assets"
_PUBLIC_PATHS = frozenset({"/", "/health", "/ready", "/docs", "/openapi.json"})
_PUBLIC_FOLDERS = (f"{ASSETS}/", f"{DOCS_ASSETS}/")
_PREDICT = ("POST", "/predict")
_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})


def require_key_beyond_loopback(settings: Settings) -> None:
    if not settings.api_key and not _is_loopback(settings.host):
        raise CoteaError(
            "key_required",
            f"Other machines could reach {settings.host!r}, so it needs a key. Set COTEA_API_KEY, "
            "for instance to the output of `openssl rand -hex 32`, or serve on 127.0.0.1.",
        )


def require_key_unless_users_are_known(settings: Settings) -> None:
    if not settings.api_key and not can_tell_owners(settings.host):
        raise CoteaError(
            "key_required",
            "This system does not tell which of its users is calling, so the server needs a key. "
            "Set COTEA_API_KEY here and for clients, as to the output of `openssl rand -hex 32`.",
        )


def is_own_user(scope: Scope) -> bool:
    """Whether the server's user opened the connection. No header may have changed its addresses."""
    client, server = scope.get("client"), scope.get("server")
    return bool(client and server and owner_of(client, server) == os.geteuid())


class AccessGuard:
    def __init__(self, app: ASGIApp, settings: Settings, is_owner: Callable[[Scope], bool]) -> None:
        self._app, self._is_owner = app, is_owner
        self._key, self._predict_key = settings.api_key, settings.predict_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        app = error_response(refusal) if refusal else self._app
        await app(scope, receive, send)

    def _refusal(self, scope: Scope) -> ApiError | None:
        headers = Headers(scope=scope)
        # With no key, a web page could point its own name at 127.0.0.1 and read the answers.
        if not self._key and not _is_loopback(_host_name(headers)):
            return ApiError(
                403,
                "host_not_allowed",
                "Without a key, the server answers only as localhost or 127.0.0.1. "
                "Set COTEA_API_KEY to serve other names.",
            )
        if scope["method"] not in _SAFE_METHODS and _is_cross_origin(headers):
            return ApiError(
                403, "origin_not_allowed", "Pages of other sites may not call this server."
            )
        is_public = scope["path"] in _PUBLIC_PATHS or scope["path"].startswith(_PUBLIC_FOLDERS)
        if is_public or (_bears(headers, self._key) if self._key else self._is_owner(scope)):
            return None
        if not self._key:
            return ApiError(
                403,
                "user_not_allowed",
                "Without a key, the server answers only the user who started it. "
                "To share it, that user sets COTEA_API_KEY.",
            )
        if not _bears(headers, self._predict_key):
            return ApiError(
                401,
                "unauthorized",
                "The key is missing or wrong. Send it as `Authorization: Bearer KEY`.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        if (scope["method"], scope["path"]) != _PREDICT:
            return ApiError(403, "forbidden", "This key is only for POST /predict.")
        return None


def _bears(headers: Headers, key: SecretStr | None) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if not key or scheme.lower() != "bearer":
        return False
    return secrets.compare_digest(token.strip().encode("latin-1"), key.get_secret_value().encode())


def _host_name(headers: Headers) -> str:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_cross_origin(headers: Headers) -> bool:
    # The browser's own word comes first, since a proxy may have rewritten Host.
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
