"""Sessions: what a job may use, and where its files live."""

from kusari.session.config import FrozenConfig, IOConf, Resource, SessionConfig, UnknownKey
from kusari.session.resources import ResourceError
from kusari.session.session import Session, get_default_session
from kusari.storage import Location

__all__ = [
    "FrozenConfig",
    "IOConf",
    "Location",
    "Resource",
    "ResourceError",
    "Session",
    "SessionConfig",
    "UnknownKey",
    "get_default_session",
]
