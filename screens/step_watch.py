"""Step-by-step progress of work that carries out plans of its own, as `apply` and `connect-all` do."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from msgspec.structs import replace

from rdmaconsole.change.execute import Progress, announcing
from rdmaconsole.fleet import Fleet, Host
from rdmaconsole.model.facts import Query
from rdmaconsole.model.plan import Plan
from rdmaconsole.transport.link import Link


class _Watched(Host):
    """The same login. The agent is asked to tell of each step of the plan that was last announced."""

    def __init__(self, host: Host, progress: Progress) -> None:
        super().__init__(host.fleet, host.name, host.local)
        self._host, self._progress = host, progress
        self.plan = Plan(host=host.name)

    async def link(self) -> Link:
        return await self._host.link()

    async def stream(self, query: Query, stop: asyncio.Event | None = None) -> AsyncGenerator[Any]:
        steps = self.plan.steps if query.args.get("progress") is False else []
        asked = replace(query, args=query.args | {"progress": True}) if steps else query
        async with aclosing(self._host.stream(asked, stop)) as items:
            async for item in items:
                if item in range(len(steps)):
                    self._progress(steps[item])
                yield item


@contextmanager
def watching(fleet: Fleet, progress: Progress) -> Iterator[Fleet]:
    hosts = {name: _Watched(host, progress) for name, host in fleet.hosts.items()}
    watched = fleet.only(())
    watched.hosts |= hosts

    def begins(plan: Plan) -> None:
        if plan.host in hosts:
            hosts[plan.host].plan = plan

    with announcing(begins):
        yield watched
