"""The playground's files. They hold nothing secret, so they need no key; the routes that they call do."""

from pathlib import Path

from starlette.responses import Response

TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
FILES = {
    "" if path.name == "index.html" else f"/playground/{path.name}": path
    for path in Path(__file__).parent.iterdir()
    if path.suffix in TYPES
}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def page(route: str) -> Response:
    return Response(FILES[route].read_bytes(), headers=HEADERS, media_type=TYPES[FILES[route].suffix])
