"""Ships one run to one service, for the `export` command and the background shipper alike."""

from ..audit.report import DamagedRecord
from ..record.runs import Run, load
from ..record.schema import DAMAGE, FORMAT
from ..util.errors import CrenelError
from .position import Position, locked_position
from .target import ExportTarget, ServiceUnavailable, Sink


def ship(sink: Sink, target: ExportTarget, run: Run, *, again: bool = False) -> tuple[str, bool]:
    """Ships a run. Returns what was sent, in words, and whether it has ended and so is done.

    Raises ServiceUnavailable for the service's fault, and any other CrenelError for this run's.
    """
    try:
        with locked_position(run.folder, target) as position:
            run = load(run.folder)
            if run.metadata["format"] > FORMAT:
                raise CrenelError(run.problem)
            if again:
                position = Position(position.path)
                position.save()
            return sink.ship(run, position), run.state != "running"
    except ServiceUnavailable:
        raise
    except DamagedRecord as damage:
        problem = f"{damage}. See `crenel audit {run.short_id}`"
    except (CrenelError, OSError) as error:
        problem = str(error)
    except DAMAGE:
        problem = "its record holds a line that Crenel did not write"
    raise CrenelError(f"run {run.short_id} was not shipped: {problem}")
