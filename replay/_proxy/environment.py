"""The variables that lead a program to the proxy and make it trust the proxy's certificates."""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replay._proxy.certificates import Authority

# The variables of an environment that say how it reaches the network, as the user set them.
NetworkSettings = Mapping[str, str]

# Holds JSON for the preloads. Its name must not start with REPLAY_, as the settings' names do.
HANDOVER = "_REPLAY_PROXY"

# Each of these replaces a client's roots, so its new file must hold the old roots too.
ROOT_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
)
# Node adds this file to its own roots.
EXTRA_ROOTS = "NODE_EXTRA_CA_CERTS"

_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
# With one of these, some traffic would go past the proxy in silence.
_BYPASSES = ("no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY")
_NETWORK = (*_PROXIES, *_BYPASSES, *ROOT_VARIABLES, EXTRA_ROOTS, "SSL_CERT_DIR")
_PRELOADS = Path(__file__).with_name("preload")


def network_settings(own: Mapping[str, str]) -> NetworkSettings:
    """Return the part of an environment that names proxies and roots."""
    return {name: own[name] for name in _NETWORK if own.get(name)}


def program_log(authority: "Authority", token: str) -> Path:
    """Return the file in which a child's preloads tell the run what it cannot see.

    A line is `start PROGRAM OPTION...`, `connect HOST:PORT` or `call FUNCTION`, with tabs between
    the words.
    """
    return authority.folder / f"{token}.log"


def for_child(
    own: Mapping[str, str], port: int, token: str, authority: "Authority", allowed: Collection[str]
) -> dict[str, str]:
    """Return the environment `own`, changed to lead to the proxy at `port`."""
    changes: dict[str, str | None] = dict.fromkeys(_BYPASSES)
    changes |= dict.fromkeys(_PROXIES, f"http://replay:{token}@127.0.0.1:{port}")
    for name in ROOT_VARIABLES:
        roots = own.get(name) or own.get("SSL_CERT_FILE") or authority.system_roots
        changes[name] = authority.bundle(roots)
    changes[EXTRA_ROOTS] = authority.bundle(own.get(EXTRA_ROOTS))
    node_preload = json.dumps(str(_PRELOADS / "node.cjs"), ensure_ascii=False)
    # Each variable that is a list, with the item to put first and the list's separator.
    prefixes = {
        "PYTHONPATH": (str(_PRELOADS), os.pathsep),
        "NODE_OPTIONS": (f"--require {node_preload}", " "),
    }
    # The preloads make the same changes for a grandchild that is given an environment of its own.
    handover = {
        "port": port,
        "token": token,
        "certificate": authority.bundle(None),
        "log": str(program_log(authority, token)),
        "changes": changes,
        "prefixes": prefixes,
        "before": {name: own.get(name) for name in (*changes, *prefixes, HANDOVER)},
        "allowed": [os.path.basename(name) for name in allowed],
    }
    changed = {**own, **changes, HANDOVER: json.dumps(handover)}
    for name, (first, separator) in prefixes.items():
        if first not in own.get(name, ""):
            changed[name] = separator.join(filter(None, [first, own.get(name)]))
    return {name: value for name, value in changed.items() if value is not None}
