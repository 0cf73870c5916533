"""What every agent is given to do, and the tools that it does it with."""

import asyncio
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx

from tests.support.servers import call

QUESTION = "Check orders 1 and 2, then refund order 1."
ANSWER = "Order 1 has been refunded."
SCRIPT = (
    call("status", order_id="1") + call("status", order_id="2"),
    call("refund", order_id="1"),
    ANSWER,
)
NAMES = ("status", "refund")
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}

# Loading the system's certificates for each client would take most of the suite's time.
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _sentence(response):
    return "order {order_id} is {status}".format(**response.json())


@dataclass(frozen=True)
class Job:
    model_url: str
    world_url: str
    system: str = "Be kind."
    stream: bool = False

    def tools(self):
        def status(order_id: str) -> str:
            """Look an order up."""
            url = f"{self.world_url}/orders/{order_id}"
            return _sentence(httpx.get(url, verify=NO_CERTIFICATES))

        def refund(order_id: str) -> str:
            """Refund an order."""
            url = f"{self.world_url}/orders/{order_id}/refund"
            return _sentence(httpx.post(url, verify=NO_CERTIFICATES))

        return [status, refund]

    def async_tools(self):
        async def ask(method, path):
            async with httpx.AsyncClient(verify=NO_CERTIFICATES) as shop:
                return _sentence(await shop.request(method, self.world_url + path))

        async def status(order_id: str) -> str:
            """Look an order up."""
            return await ask("GET", f"/orders/{order_id}")

        async def refund(order_id: str) -> str:
            """Refund an order."""
            return await ask("POST", f"/orders/{order_id}/refund")

        return [status, refund]

    def results(self, calls):
        """Runs each `(name, args)`, side by side."""
        tools = dict(zip(NAMES, self.tools(), strict=True))
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda made: tools[made[0]](**made[1]), calls))

    async def async_results(self, calls):
        tools = dict(zip(NAMES, self.async_tools(), strict=True))
        return await asyncio.gather(*(tools[name](**args) for name, args in calls))
