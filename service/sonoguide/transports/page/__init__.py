"""Serves the web page: its own files, the viewer that it shares with a clip's report, and the service's records."""

from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from sonoguide import limits
from sonoguide.messages import ClipOptions, ExamOptions
from sonoguide.reports import viewer
from sonoguide.serving.service import Service

_FOLDER = Path(__file__).with_name("files")
# A blob is the user's own file, which the page shows without sending it anywhere.
_POLICY = "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"


def serve_page(app: FastAPI, service: Service) -> None:
    """Adds the page's routes to the application."""
    form_limits = {"RANGES": _number_ranges(), "QUATERNION_NORM_ERROR": limits.QUATERNION_NORM_ERROR}

    @app.get("/", include_in_schema=False)
    async def index() -> FileResponse:
        return FileResponse(_FOLDER / "index.html", headers={"content-security-policy": _POLICY})

    @app.get("/page/records.js", include_in_schema=False)
    async def records() -> Response:
        manifest = service.manifest
        constants = form_limits | {"TARGETS": manifest.contract.targets}
        script = viewer.records_script(manifest.labels) + viewer.constants_script(constants)
        return Response(script, media_type="text/javascript", headers={"cache-control": "no-cache"})

    app.mount("/page/viewer", StaticFiles(directory=viewer.FOLDER))
    app.mount("/page", StaticFiles(directory=_FOLDER))


def _number_ranges() -> dict[str, tuple[float, float]]:
    """Returns the lowest and highest value of each numeric option, so that the page can check it before an upload."""
    fields = ExamOptions.model_json_schema()["properties"] | ClipOptions.model_json_schema()["properties"]
    schemas = {name: field.get("anyOf", [field])[0] for name, field in fields.items()}
    # A value that must be over 0 gets a round lower limit.
    return {name: (each.get("minimum", 0.001), each["maximum"]) for name, each in schemas.items() if "maximum" in each}
