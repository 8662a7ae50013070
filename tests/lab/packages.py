"""Python packages for test images, and an index from which pods can install them."""

import http.server
import threading
import zipfile
from contextlib import contextmanager
from functools import partial


def distribution(name, version, files):
    """The files of an installed package, which are also those of its wheel. `{info}` is its metadata's folder."""
    files = {
        "{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "{info}/RECORD": "",
        **files,
    }
    return {path.format(info=f"{name}-{version}.dist-info"): content for path, content in files.items()}


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def index(address, folder, wheels):
    """Serves {(name, version): files}, and gives the flags that make pods use it."""
    for (name, version), files in wheels.items():
        project = folder / name.replace("_", "-")
        project.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(project / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, content in files.items():
                wheel.writestr(path, content)
    with http.server.ThreadingHTTPServer((address, 0), partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"{address}:{server.server_port}"
        yield "--set", f"env.PIP_INDEX_URL=http://{host}", "--set", f"env.PIP_TRUSTED_HOST={host}"
        server.shutdown()
