"""A typed client for the HTTP API."""

from cotea_client.client import Client
from cotea_client.connection import ServerError

__all__ = ["Client", "ServerError"]
