"""Tools for testing functions, links and backends."""

from kusari.testing.backend import BackendConfig, all_backends

__all__ = ["BackendConfig", "all_backends"]
