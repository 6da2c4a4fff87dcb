"""The command that runs the service."""

import ctypes
import gc
import platform
import signal
import sys
import time
from threading import Event
from typing import Annotated

import typer

from streamagent.cli.common import ConfigFile, Overrides, stop_on_signals
from streamagent.config import Role
from streamagent.service.reload import Reloader

M_ARENA_MAX = -8  # glibc's name for how many heaps the threads of a process have between them


def run(
    role: Annotated[Role, typer.Option(help="Only decide, only learn, or do both.")] = Role.ALL,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Run the service, which decides runs as they are measured and learns from their labels."""
    settings, stop = Reloader(file, overrides), Event()
    config = settings.config
    if not (config.model.initial or config.kafka.bootstrap_servers or config.state_dir.exists()):
        config.with_whole_task()  # no model can complete it, so refuse before anything is made
    stop_on_signals(stop)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: setattr(settings, "requested", True))

    if platform.libc_ver()[0] == "glibc":  # each heap would keep the room of a fetched model
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)

    from streamagent.service.supervisor import Service

    gc.freeze()  # or each full collection walks all that was imported, and delays decisions
    gc.set_threshold(50_000)  # a micro-batch makes many objects, and no cycles
    sys.setswitchinterval(0.0005)  # a commit passes between threads many times, each a wait
    with Service(settings, role, stop).running():
        while not stop.is_set():
            time.sleep(0.2)  # not stop.wait(), whose lock the signal handler needs
