"""The exceptions that the package raises."""


class TracegraphError(Exception):
    """Base of every error that jupyter_tracegraph raises itself."""


class PassError(TracegraphError):
    """A trace could not be lowered, or a pass failed or left a broken graph."""


class ExportError(TracegraphError):
    """An export failed, or was refused because the file would be wrong."""
