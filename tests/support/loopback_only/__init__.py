"""Refuses every address but loopback, however broken the code under test is.

An audit hook fires inside the socket module, below anything that `replay` patches, and cannot be
removed. Child processes get it too, through the `sitecustomize` beside this file.
"""

import os
import sys
from ipaddress import ip_address


class LeftLoopback(OSError):
    pass


def _is_local(host):
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost"):
        return True
    try:
        address = ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _audit(event, args):
    if not event.startswith("socket."):
        return
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        host = args[1][0] if isinstance(args[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    else:
        return
    if isinstance(host, str | bytes) and not _is_local(host):
        raise LeftLoopback(f"the test suite refuses {event} to {host!r}")


def enforce():
    sys.addaudithook(_audit)
    here = os.path.dirname(__file__)
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if here not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join([here, *filter(None, paths)])
