"""What a Python program runs at start-up when a run has started it.

It leads the HTTP clients that ignore the proxy variables to the proxy, makes every TLS client trust
the proxy, and does as much for this program's own children. Other connections are left alone,
and the run is told of them.

The program may have another interpreter and other packages than the run, so this file uses only
the standard library of Python 3.8, and hooks a module only if the program imports it.
"""

from __future__ import annotations

import os
import sys
from functools import lru_cache, partial, wraps
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # Importing `typing` would slow every child down.
if TYPE_CHECKING:
    from typing import Any

HANDOVER = "_REPLAY_PROXY"
# The program may change its environment later.
HANDED_OVER = os.environ.get(HANDOVER, "")
PROXY_HOST = "127.0.0.1"


@lru_cache(maxsize=None)  # noqa: UP033
def handover() -> Any:
    """Return what `environment.for_child` handed over."""
    import json

    return json.loads(HANDED_OVER)


def greeting(host: str, port: int) -> bytes:
    """Return the line that tells the proxy whom a connection is for, if it is not the proxy."""
    if (host, port) == (PROXY_HOST, handover()["port"]):
        return b""
    if ":" in host:
        host = f"[{host.strip('[]')}]"
    return f"REPLAY {handover()['token']} {host.encode('idna').decode()}:{port}\n".encode()


def tell_run(*words: str) -> None:
    """Add a line to the log that `environment.program_log` describes."""
    from contextlib import suppress

    with suppress(OSError), open(handover()["log"], "ab") as log:
        log.write(os.fsencode("\t".join(words)) + b"\n")


def replace(owner: Any, name: str, hook: Any) -> None:
    """Have `owner.name` call `hook`, with the original before the arguments."""
    original = getattr(owner, name)

    @wraps(original)
    def hooked(*args: Any, **options: Any) -> Any:
        return hook(original, *args, **options)

    setattr(owner, name, hooked)


def create_connection(original: Any, address: Any, *args: Any, **options: Any) -> Any:
    connection = original((PROXY_HOST, handover()["port"]), *args, **options)
    connection.sendall(greeting(*address))
    return connection


def hook_http_client(module: Any) -> None:
    def init(original: Any, self: Any, *args: Any, **options: Any) -> None:
        original(self, *args, **options)
        self._create_connection = partial(create_connection, self._create_connection)

    replace(module.HTTPConnection, "__init__", init)


def hook_httplib2(module: Any) -> None:
    # Its own methods go past `http.client`, and fail on a proxy variable without PySocks.
    del module.HTTPConnectionWithTimeout.connect
    del module.HTTPSConnectionWithTimeout.connect


def hook_urllib3(module: Any) -> None:
    replace(module, "create_connection", create_connection)


def hook_httpcore(module: Any) -> None:
    def connect(original: Any, self: Any, host: str, port: int, *args: Any, **options: Any) -> Any:
        stream = original(self, PROXY_HOST, handover()["port"], *args, **options)
        stream.write(greeting(host, port))
        return stream

    replace(module.SyncBackend, "connect_tcp", connect)


def hook_async_httpcore(module: Any) -> None:
    async def connect(
        original: Any, self: Any, host: str, port: int, *args: Any, **options: Any
    ) -> Any:
        stream = await original(self, PROXY_HOST, handover()["port"], *args, **options)
        await stream.write(greeting(host, port))
        return stream

    replace(module.AutoBackend, "connect_tcp", connect)


def hook_aiohttp(module: Any) -> None:
    def request(original: Any, self: Any, *args: Any, **options: Any) -> Any:
        if isinstance(self.connector, module.TCPConnector):
            options["proxy"] = handover()["changes"]["http_proxy"]
            options.pop("proxy_auth", None)
        return original(self, *args, **options)

    replace(module.ClientSession, "_request", request)


def hook_ssl(module: Any) -> None:
    def wrap(original: Any, self: Any, *args: Any, **options: Any) -> Any:
        if options.get("server_hostname") and not vars(self).get("_trusts_replay"):
            self._trusts_replay = True
            if os.path.exists(handover()["certificate"]):  # The run's process may have ended.
                self.load_verify_locations(handover()["certificate"])
        return original(self, *args, **options)

    replace(module.SSLContext, "wrap_socket", wrap)
    replace(module.SSLContext, "wrap_bio", wrap)


def hook_socket(module: Any) -> None:
    def connect(original: Any, self: Any, address: Any) -> Any:
        is_tcp = isinstance(address, tuple) and self.type == module.SOCK_STREAM
        if is_tcp and address[:2] != (PROXY_HOST, handover()["port"]):
            tell_run("connect", ":".join(map(str, address[:2])))
        return original(self, address)

    replace(module.socket, "connect", connect)
    replace(module.socket, "connect_ex", connect)


def hook_os(module: Any) -> None:
    def system(original: Any, command: Any) -> Any:
        report_program(command)
        return original(command)

    def execve(original: Any, path: Any, argv: Any, env: Any) -> Any:
        if not isinstance(path, int) and os.path.exists(path):  # `execvpe` tries all of PATH.
            env = environment_for([path, *argv[1:]], env)
        return original(path, argv, env)

    def execv(original: Any, path: Any, argv: Any) -> Any:
        return module.execve(path, argv, os.environ)

    replace(module, "system", system)
    replace(module, "execve", execve)
    replace(module, "execv", execv)


def hook_subprocess(module: Any) -> None:
    def init(original: Any, self: Any, args: Any, *more: Any, **options: Any) -> None:
        if len(more) < 10:  # Otherwise `env` is among them.
            options["env"] = environment_for(args, options.get("env"))
        original(self, args, *more, **options)

    replace(module.Popen, "__init__", init)


def hook_frozen_functions(module: Any) -> None:
    # No proxy stands before a function, so it really runs. The run need hear of each only once.
    tell_once = lru_cache(maxsize=None)(partial(tell_run, "call"))

    def report(original: Any, protocol: str, name: str) -> None:
        original(protocol, name)
        tell_once(name)

    if hasattr(module, "report_live"):  # The program may have another version of the package.
        replace(module, "report_live", report)


def report_program(command: Any) -> str:
    """Tell the run of the program that a list or a shell's line starts, and return its name."""
    import re

    if isinstance(command, (list, tuple)):
        words = [os.fsdecode(word) for word in command]
    else:
        line = os.fsdecode(command)
        words = line.split()
        if re.search(r"[;|`\n]|\$\(|&&|& ", line):
            tell_run("start", "sh")
    program = "sh"
    if words and "=" not in words[0]:  # `KEY=value` may be a credential, as an argument may.
        program = os.path.basename(words[0].strip().partition(" ")[0])
    tell_run("start", program, *(w for w in words if re.fullmatch(r"--?[A-Za-z-]{1,20}", w)))
    return program


def environment_for(command: Any, own: Any) -> dict[str, str]:
    """Return the environment for a child of this program, given the one that it asked for."""
    from fnmatch import fnmatchcase

    own = os.environ if own is None else own
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in own.items()}
    if environment.get(HANDOVER, HANDED_OVER) != HANDED_OVER:  # It is in a run of this program.
        return environment
    program = report_program(command)
    if any(fnmatchcase(program, allowed) for allowed in handover()["allowed"]):
        changes = handover()["before"] if HANDOVER in environment else {}
    else:
        changes = {**handover()["changes"], HANDOVER: HANDED_OVER}
        for name, (first, separator) in handover()["prefixes"].items():
            if first not in environment.get(name, ""):
                changes[name] = separator.join(filter(None, [first, environment.get(name)]))
    return {name: value for name, value in {**environment, **changes}.items() if value is not None}


HOOKS = {
    "aiohttp": hook_aiohttp,
    "http.client": hook_http_client,
    "httpcore._backends.auto": hook_async_httpcore,
    "httpcore._backends.sync": hook_httpcore,
    "httpcore2._backends.auto": hook_async_httpcore,
    "httpcore2._backends.sync": hook_httpcore,
    "httplib2": hook_httplib2,
    "os": hook_os,
    "replay._adapters.function": hook_frozen_functions,
    "socket": hook_socket,
    "ssl": hook_ssl,
    "subprocess": hook_subprocess,
    "urllib3.util.connection": hook_urllib3,
}


class HookingFinder:
    """An import finder that has each module in `HOOKS` hooked once it has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name in HOOKS else None
        if spec is None or not hasattr(spec.loader, "path"):  # A zip's loader is shared.
            return None

        def execute(original: Any, module: Any) -> None:
            original(module)
            HOOKS[name](module)

        replace(spec.loader, "exec_module", execute)
        return spec


def run_hidden_sitecustomize() -> None:
    """Run the `sitecustomize` that Python would have found, had this one not come first."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    spec: Any = PathFinder.find_spec("sitecustomize")
    if spec:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


if HANDED_OVER:
    sys.meta_path.insert(0, HookingFinder())
    for imported in HOOKS.keys() & sys.modules.keys():
        HOOKS[imported](sys.modules[imported])
run_hidden_sitecustomize()
