"""What a forked process must do about the sessions that it inherits.

Their threads do not exist there. A lock that one of them held stays held, and freeing a session
waits for them for ever. So the child neither runs nor frees them, and opens its own.
"""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Owner = TypeVar("Owner")

_abandoned: weakref.WeakSet[object] = weakref.WeakSet()
_renewed: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


def abandon_in_child(session: object) -> None:
    _abandoned.add(session)


def renew_in_child(owner: Owner, renew: Callable[[Owner], None]) -> None:
    """Have a child call `renew(owner)`, to replace its locks and forget its sessions."""
    _renewed[owner] = renew


def _in_child() -> None:
    for session in _abandoned:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))  # a list would be freed at exit
    for owner, renew in list(_renewed.items()):
        renew(owner)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_in_child)
