"""The JSON answers that our servers share."""

import json

from fastapi import Response
from pydantic import ValidationError

from arlenvs.core.options import explain


def json_answer(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, so that a lone surrogate can be sent."""
    return Response(json.dumps(body), status, headers, "application/json")


def refusal(error: Exception) -> Response:
    return json_answer({"detail": explain(error) if isinstance(error, ValidationError) else str(error)}, 422)
