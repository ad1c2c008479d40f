"""The `http` node, imported on a thread: aiohttp takes a quarter of a second, which no deadline may wait for."""

import asyncio
from importlib import import_module

from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.protocol import Answer, AsyncNode, Call


class ImportedAtFirstUse(AsyncNode):
    def __init__(self, processes: ProcessRegistry) -> None:
        self._processes = processes
        self._node: AsyncNode | None = None
        self._importing = asyncio.Lock()  # so that a burst of calls takes one thread

    async def run(self, call: Call) -> Answer:
        return await (self._node or await self._imported()).run(call)

    async def _imported(self) -> AsyncNode:
        async with self._importing:
            if self._node is None:
                module = await asyncio.to_thread(import_module, "onbeat.nodes.http.node")
                self._node = module.HttpNode(self._processes)
        return self._node

    async def close(self) -> None:
        if self._node:
            await self._node.close()
