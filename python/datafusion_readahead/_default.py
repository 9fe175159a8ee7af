"""The session of `datafusion_readahead.sql`."""

import os
import threading

from ._params import Parameter
from ._result import Result
from ._session import Session

_lock = threading.Lock()
_session: Session | None = None
_has_state = False


def sql(statement: str, /, **parameters: Parameter) -> Result:
    """Run `Session.sql` in one session that the whole process shares."""
    global _session, _has_state
    with _lock:
        session = _session = _session or Session()
    result = session.sql(statement, **parameters)
    _has_state |= not result.columns
    return result


def _after_fork() -> None:
    """Start afresh, unless a table or a setting would be lost. The old session then raises."""
    global _lock, _session
    _lock = threading.Lock()
    if not _has_state:
        _session = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
