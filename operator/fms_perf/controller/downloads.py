"""The operator's end of `fetch`: finished runs as zip files, on the loopback address only."""

import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from fms_perf import store


def serve(results: Path, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # The path is only ever compared with those of stored runs.
            matching = [
                run
                for run in store.runs(results)
                if self.path in (f"/{run.path.parent.name}", f"/{run.path.parent.name}/{run.id}") and run.finished
            ]
            if not matching:
                self.send_error(404)
                return
            self.send_response(200)
            self.end_headers()
            with zipfile.ZipFile(self.wfile, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for path in matching[-1].path.rglob("[!.]*"):
                    archive.write(path, path.relative_to(matching[-1].path.parent))

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
