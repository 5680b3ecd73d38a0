"""gcp-storage-emulator, taught the conditions of Google's uploads, which it ignores.

python -m tools.gcs_emulator PORT BUCKET
"""

import sys
import threading
from http import HTTPStatus
from http.server import HTTPServer
from typing import Any

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects


def insert_if_generation_matches(request: Any, response: Any, storage: Any) -> None:
    """The server takes one request at a time, so nothing comes between the check and a simple upload."""
    if (expected := request.query.get("ifGenerationMatch")) and "upload_id" not in request.query:
        name = request.data.get("meta", request.data)["name"]
        try:
            generation = storage.get_file_obj(request.params["bucket_name"], name)["generation"]
        except NotFound:
            generation = "0"
        if [generation] != expected:
            response.status = HTTPStatus.PRECONDITION_FAILED
            return
    objects.insert(request, response, storage)


def main(port: str, bucket: str) -> None:
    for _, handlers in server.HANDLERS:
        if handlers.get("POST") is objects.insert:
            handlers["POST"] = insert_if_generation_matches
    HTTPServer.request_queue_size = 256
    server.create_server("127.0.0.1", int(port), in_memory=True, default_bucket=bucket).start()
    threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
