"""Run a callable and record a Graph."""

from .call import Call
from .options import Options, parse_device, parse_dtype
from .run import record, record_cell
from .session import Recording
from .state import preserved

__all__ = [
    "Call",
    "Options",
    "Recording",
    "parse_device",
    "parse_dtype",
    "preserved",
    "record",
    "record_cell",
]
