"""Finds a protocol's adapter, importing only those in use."""

from importlib import import_module

from axsupervisor.core.config import ProtocolName
from axsupervisor.protocols.base import Adapter


def adapter_class(protocol: ProtocolName) -> type[Adapter]:
    found: type[Adapter] = getattr(
        import_module(f"axsupervisor.protocols.{protocol}"), f"{protocol.capitalize()}Adapter"
    )
    return found
