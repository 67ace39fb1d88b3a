"""Watching a host: trace text and kernel log lines, in batches. The console says what to trace."""

import os
import re
import time
from contextlib import ExitStack, suppress
from typing import Any, Dict, List, Optional

from . import dyndbg, files, owners, system, tracefs
from .kmsg import KernelLog, without_keys
from .operation import WATCH, Context, Refusal, describe, operation

BATCH_SECONDS = 0.25
BATCH_BYTES = 1 << 20
NICENESS = 10
POLL_SECONDS = 0.5
LAST_BATCHES = 16
# From here on the printk tracepoint fires for every message, whatever the console's log level.
TRACED_LOG_KERNEL = (6, 1)


class Watch:
    def __init__(self, context: Context, plan: Dict[str, Any], tidy: ExitStack) -> None:
        self.context, self.plan, self.tidy = context, plan, tidy
        self.ready: Dict[str, Any] = {"probes": []}
        self.instance: Optional[tracefs.Instance] = None
        self.log: Optional[KernelLog] = None
        self.debugging: Optional[dyndbg.Debugging] = None
        self.retired: List[str] = []
        self.census: Optional[Dict[str, Any]] = None
        self.counted = time.monotonic()

    def start(self) -> Dict[str, Any]:
        for gap, step in (("no_trace", self._trace), ("no_log", self._open_log), ("no_debug", self._debug)):
            try:
                step()
            except (OSError, Refusal) as error:
                self.ready[gap] = describe(error)["error"]
        self.ready["names"] = files.read_tree(*self.plan["names"])
        return {"ready": self.ready, "census": self._count()}

    def _trace(self) -> None:
        plan, may_change = self.plan, not self.context.read_only
        module = "/sys/module/" + plan["module"]
        if not os.path.isdir(module) and not files.read_tree("/sys/class/infiniband", ["*"]):
            raise Refusal("this host has no RDMA device")
        root = tracefs.find_root(may_mount=may_change)
        if may_change:
            with suppress(OSError, Refusal):  # Then its tracepoints are missing, which is said below.
                system.load_module(plan["module"])
        if not os.path.isdir(root + "/events/" + plan["groups"][0]):
            loaded = os.path.isdir(module)
            raise Refusal("this kernel has no CM tracepoints" if loaded else plan["module"] + " is not loaded")
        instance = tracefs.Instance(root)
        self.tidy.callback(instance.remove)
        instance.open()
        self._probe(instance)
        for event, condition in plan["filters"].items():
            if instance.has(event):
                instance.set(event, "filter", condition)
        for group in filter(instance.has, plan["groups"]):
            instance.set(group, "enable", "1")
        instance.drain(LAST_BATCHES * BATCH_BYTES)  # What came while only some were on would mislead.
        self.instance = instance

    def _probe(self, instance: tracefs.Instance) -> None:
        """All of the essential kprobes or none: the others mean nothing without them."""
        essential = [probe for probe in self.plan["probes"] if probe["essential"]]
        if not all(instance.define(probe) and instance.enable(probe) for probe in essential):
            for probe in essential:
                instance.retire(probe)
            return
        for probe in self.plan["probes"]:
            if probe["essential"] or (instance.define(probe) and instance.enable(probe)):
                self.ready["probes"].append(probe["name"])
                if probe["seconds"]:
                    self._retire_later(instance, probe)

    def _retire_later(self, instance: tracefs.Instance, probe: Dict[str, Any]) -> None:
        """In a thread, so that the limit holds while a slow console keeps us waiting."""
        from threading import Timer

        def retire() -> None:
            instance.retire(probe)
            self.retired.append(probe["name"])

        timer = Timer(probe["seconds"], retire)
        timer.start()
        self.tidy.callback(timer.join)
        self.tidy.callback(timer.cancel)

    def _open_log(self) -> None:
        kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        if self.instance and kernel >= TRACED_LOG_KERNEL and self.instance.has("printk/console"):
            condition = " || ".join('msg ~ "*{}*"'.format(word) for word in self.plan["log_words"])
            self.instance.set("printk/console", "filter", condition)
            self.instance.set("printk/console", "enable", "1")
        else:
            self.log = KernelLog(from_now=True)

    def _debug(self) -> None:
        if not self.context.read_only:
            with suppress(OSError, Refusal):
                dyndbg.restore_if_unused()
        if not self.plan["debug_sites"]:
            return
        if self.context.read_only or os.geteuid():
            raise Refusal("this session is read-only" if self.context.read_only else "it needs root (try --sudo)")
        self.debugging = dyndbg.Debugging(self.plan["debug_sites"])
        self.tidy.callback(self.debugging.leave)
        self.debugging.apply()

    def _count(self) -> Optional[Dict[str, Any]]:
        """The attached cm_ids, if they have changed."""
        self.counted = time.monotonic()
        try:
            before, self.census = self.census, owners.census(self.context, self.plan["dump"])
        except OSError:
            return None
        return None if self.census == before else self.census

    def batch(self) -> Dict[str, Any]:
        batch: Dict[str, Any] = {}
        if self.instance:
            text = self.instance.drain(BATCH_BYTES)
            batch["trace"] = without_keys(text) if " console: " in text else text
            batch["behind"] = len(text) >= BATCH_BYTES
            batch["processes"] = owners.processes(map(int, re.findall(self.plan["threads"], text)))
            if re.search(self.plan["recount" if self.ready["probes"] else "recount_unprobed"], text):
                batch["census"] = self._count()
            batch["retired"], self.retired = self.retired, []
        elif time.monotonic() >= self.counted + POLL_SECONDS:
            batch["census"] = self._count()
        if self.log:
            words = self.plan["log_words"]
            batch["log"] = [record for record in self.log.records() if any(word in record for word in words)]
        if self.debugging:
            with suppress(OSError):  # With /run full a site cannot be noted, so it stays off.
                self.debugging.apply()
        return {key: value for key, value in batch.items() if value}


@operation(WATCH)
def watch(context: Context, plan: Dict[str, Any], tick: float = 0.7) -> None:
    """Emit a first batch that says `ready`, then what happens, with ticks between so that time is seen to pass."""
    with ExitStack() as tidy:
        watcher = Watch(context, plan, tidy)
        context.emit(dict(watcher.start(), uptime=time.monotonic()))
        os.nice(NICENESS)  # The host's own work comes first; the kernel's buffer can wait for us.
        told, busy = time.monotonic(), True
        batch: Dict[str, Any] = {}
        remaining = LAST_BATCHES
        while remaining:
            ending = context.cancelled(0 if batch.get("behind") else BATCH_SECONDS)
            batch = watcher.batch()
            now = time.monotonic()
            # The tick after a batch is needed to settle that batch's last events. Later ones are idle.
            if batch or busy or now >= told + tick:
                context.emit(dict(batch, uptime=now) if batch or busy else {"uptime": now, "idle": True})
                told = now
            busy = bool(batch)
            if ending:
                remaining = remaining - 1 if batch.get("behind") else 0
