"""The dashboard: a static page that calls the same API as everyone else."""

from cotea_api.dashboard.routes import ASSETS, router

__all__ = ["ASSETS", "router"]
