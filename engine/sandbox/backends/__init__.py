"""Holds one folder for each back end, whose `backend.py` names its class as `BACKEND`."""

from importlib import import_module

from ...config.settings import SandboxSettings
from ...model.backends import BACKENDS, LOCAL_BACKENDS, BackendInfo
from ...process.imports import frozen_imports
from ...util.errors import CrenelError
from .base import Backend


def load(name: str) -> type[Backend]:
    with frozen_imports():
        return import_module(f".{name}.backend", __name__).BACKEND


def candidates(settings: SandboxSettings) -> list[BackendInfo]:
    """Returns the back ends to try for a run, in order. Raises CrenelError if none fits."""
    if settings.backend and settings.is_remote:
        return [BACKENDS[settings.backend]]
    needs_image = settings.image or settings.dockerfile
    found = [each for each in LOCAL_BACKENDS.values() if each.runs_images or not needs_image]
    found = [backend for backend in found if backend.name == settings.backend] or found
    if not (usable := [backend for backend in found if backend.runs_here]):
        raise CrenelError(f"{found[0].title} is for Linux only. Use --backend docker")
    return usable
