"""The agent as a web service that captures its conversations.

Usage: CAPTURE_STORE=FOLDER_OR_URL uvicorn examples.service:app --workers 2
"""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI
from pydantic import BaseModel

import replay
from examples import agent

recorder = replay.Recorder(os.environ.get("CAPTURE_STORE", ".replay/captures"))


@asynccontextmanager
async def lifespan(app):
    yield
    recorder.flush()


app = FastAPI(lifespan=lifespan)


class Turn(BaseModel):
    message: str
    history: list[dict] = []


@app.post("/conversations/{conversation_id}")
def converse(conversation_id: str, turn: Turn):
    with recorder.capture(conversation_id, input=turn.message):
        return {"reply": agent.reply(turn.message, turn.history)}
