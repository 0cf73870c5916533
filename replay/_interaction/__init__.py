"""Requests, responses, bodies and streams as plain data."""

from replay._interaction.jsonbody import Json
from replay._interaction.messages import (
    Failure,
    FailureKind,
    Headers,
    Interaction,
    Lane,
    Request,
    Response,
)

__all__ = [
    "Failure",
    "FailureKind",
    "Headers",
    "Interaction",
    "Json",
    "Lane",
    "Request",
    "Response",
]
