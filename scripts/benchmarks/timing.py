"""Timing whole commands, from the start of the process."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Timing:
    seconds: float
    megabytes: float  # peak private memory of the main process, so without memory-mapped files
    output: str

    def figure(self, name):
        found = re.findall(rf"^{name} +([\d.e-]+) *$", self.output, re.MULTILINE)
        return float(found[-1]) if found else None

    def __add__(self, other):
        peak = max(self.megabytes, other.megabytes)
        return Timing(self.seconds + other.seconds, peak, self.output + other.output)

    def scored_by(self, name):
        return Timing(
            self.seconds, self.megabytes, f"{self.output}\naccuracy {self.figure(name)}\n"
        )

    @property
    def accuracy(self):
        return self.figure("(?:accuracy|test/acc)")


def timed(*command, **popen_options):
    with tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **popen_options)
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError):  # Linux only
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(status.split("RssAnon:")[1].split()[0]))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        log.seek(0)
        timing = Timing(seconds, peak / 1024, log.read())
    if process.returncode:
        sys.exit(f"{command} failed:\n{timing.output[-3000:]}")
    timing.seconds -= timing.figure("untimed") or 0
    return timing


def ours(line, *more):
    return timed(sys.executable, "-m", "project", *line.split(), *more)


def script(name, *arguments, python=sys.executable):
    return timed(python, Path(__file__).with_name(f"{name}.py"), *arguments)


def median(measure, times=3):
    return sorted((measure() for _ in range(times)), key=lambda each: each.seconds)[times // 2]


def empty_cache():
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=".", prefix="cache-")
    os.environ["XDG_CACHE_HOME"] = os.path.abspath(os.environ["XDG_CACHE_HOME"])


def row(job, our, peer_name=None, peer=None):
    def cells(timing):
        if timing is None:
            return ["", "", ""]
        accuracy = "" if timing.accuracy is None else f"{timing.accuracy:.2%}"
        memory = f"{timing.megabytes:.0f}" if timing.megabytes else ""
        return [f"{timing.seconds:.3g}", accuracy, memory]

    ratio = f"**{peer.seconds / our.seconds:.2f}**" if peer else ""
    texts = [job, *cells(our), (peer and peer_name) or "", *cells(peer), ratio]
    print("|", " | ".join(texts), "|", flush=True)
