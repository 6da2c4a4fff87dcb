"""How soon the service is ready, and how much of a core it uses with nothing to do."""

import time
from functools import partial
from pathlib import Path

from benchmarks.rig import rig
from tests.faults.cluster import learner_pid
from tests.support import eventually

SECONDS = 30


def cpu_seconds(*pids: int | None) -> float:
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


if __name__ == "__main__":
    with rig() as on:
        for name in "Kafka", "embedded log":
            with on.lab({}, embedded=name != "Kafka") as lab:
                started, service = time.perf_counter(), lab.start()
                ready = time.perf_counter() - started
                eventually(partial(service.metric, "learner_up"), "the learner")
                time.sleep(5)
                pids = service.process.pid, learner_pid(service)
                before = cpu_seconds(*pids)
                time.sleep(SECONDS)
                share = (cpu_seconds(*pids) - before) / SECONDS
                print(f"{name}: ready after {ready:.1f} s, then {share:.1%} of a core")
