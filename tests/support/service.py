"""A FastAPI service with each shape of endpoint, for uvicorn to serve."""

import asyncio
import os

import httpx
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI, OpenAI

import replay

recorder = replay.Recorder("captures")
model = {"base_url": os.environ["MODEL_URL"], "api_key": "test", "max_retries": 0}
client, async_client = OpenAI(**model), AsyncOpenAI(**model)
world = httpx.Client(base_url=os.environ["WORLD_URL"], verify=False, timeout=60)
app = FastAPI()


def asking(id):
    return {"model": "m", "messages": [{"role": "user", "content": id}], "stream": True}


def words(id):
    for chunk in client.chat.completions.create(**asking(id)):
        yield chunk.choices[0].delta.content or ""
    world.get(f"/{id}")


async def async_words(id):
    async for chunk in await async_client.chat.completions.create(**asking(id)):
        yield chunk.choices[0].delta.content or ""
    await asyncio.to_thread(world.get, f"/{id}")


@app.get("/plain/{id}")
def plain(id: str):
    with recorder.capture(id):
        return "".join(words(id))


@app.get("/coroutine/{id}")
async def coroutine(id: str):
    async with recorder.capture(id):
        return "".join([word async for word in async_words(id)])


@app.get("/generator/{id}")
def generator(id: str):
    def body():
        with recorder.capture(id):
            yield from words(id)

    return StreamingResponse(body())


@app.get("/async-generator/{id}")
async def async_generator(id: str):
    async def body():
        async with recorder.capture(id):
            async for word in async_words(id):
                yield word

    return StreamingResponse(body())


async def capturing(id: str):
    async with recorder.capture(id):
        yield


@app.get("/dependency/{id}", dependencies=[Depends(capturing)])
def dependency(id: str):
    return StreamingResponse(words(id))


def capturing_in_a_thread(id: str):
    with recorder.capture(id):
        yield


@app.get("/sync-dependency/{id}", dependencies=[Depends(capturing_in_a_thread)])
@app.get("/uncaptured/{id}")
def uncaptured(id: str):
    return StreamingResponse(words(id))
