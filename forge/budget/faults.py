"""Turns a failure into a sentence, and keeps the traceback of a crash where it can be found."""

from forge import files
from forge.core.context import Context
from forge.core.errors import ForgeError, describe
from forge.project.user import state_folder
from forge.version import __version__

_MAX_CRASH_LOG_BYTES = 1024 * 1024


def explain(error: Exception, context: Context) -> str:
    """Describe a failure. If it is a bug in Forge, save its traceback and name the file."""
    if isinstance(error, ForgeError | OSError):
        return describe(error)
    import traceback

    path = state_folder(context) / "crash.log"
    report = f"\n{context.timestamp()} forge-budget {__version__}\n"
    report += "".join(traceback.format_exception(error))
    try:
        files.make_private(path.parent)
        is_full = path.exists() and path.stat().st_size > _MAX_CRASH_LOG_BYTES
        with open(path, "wb" if is_full else "ab", opener=files.open_like_folder) as file:
            file.write(report.encode(errors="replace"))
    except OSError as failure:
        return f"{describe(error)}. Its traceback could not be saved: {describe(failure)}"
    return f"{describe(error)}, with the traceback in {path}"
