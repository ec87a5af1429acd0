"""Does the supervisor's part of live shipping: lists its run, and starts the shippers."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec

from ..config.settings import ExportSettings
from ..process.spawn import popen_options
from ..record.chain.signing_key import KEY_VARIABLE
from ..record.events import ExportFailed
from ..record.writer import Recorder
from .outbox import Outbox
from .target import configured, how_to_install

# A shipper's imports take a core for a moment. A run that is shorter starts it as it ends.
START_DELAY = 1

_LIBRARIES = {"otlp": "opentelemetry", "postgres": "psycopg"}


def ship_live(settings: ExportSettings, recorder: Recorder) -> None:
    """Queues a run as it begins. Call it on the loop, and `start_shippers` once it is sealed."""
    for kind in configured(settings):
        try:
            Outbox(kind).add(recorder.run_id)
        except OSError as error:
            message = f"this run will not be shipped to {kind}: {error}"
            recorder.event(ExportFailed(msg=message))
    asyncio.get_running_loop().call_later(START_DELAY, start_shippers, settings)


def shipping_warnings(settings: ExportSettings) -> list[str]:
    """Returns warnings for the run's summary, as a background shipper cannot print its own."""
    warnings: list[str] = []
    for kind in configured(settings):
        if not find_spec(_LIBRARIES[kind]):
            warnings.append(f"this run waits to be shipped. {how_to_install(kind)}")
        elif problem := Outbox(kind).problem():
            warnings.append(f"the last attempt to ship failed: {problem}. See `crenel status`")
    return warnings


def start_shippers(settings: ExportSettings) -> None:
    """Starts a shipper per service. A duplicate ends at once; a failed start leaves runs queued."""
    for kind in configured(settings):
        environment = {**os.environ, "PATH": os.defpath}
        environment.pop(KEY_VARIABLE, None)
        with suppress(OSError):
            subprocess.Popen(
                [sys.executable, "-I", "-m", f"{__package__}.shipper", kind],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                # macOS would need a fork for this. The supervisor's session has no terminal either.
                start_new_session=sys.platform == "linux",
                **popen_options(),
            )
