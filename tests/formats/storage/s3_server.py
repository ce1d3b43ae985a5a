"""moto's S3 on loopback, behind a layer that records requests and can refuse them."""

import logging
import threading
from contextlib import contextmanager
from typing import NamedTuple

from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

DENIAL = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class Exchange(NamedTuple):
    method: str
    path: str
    range: str | None
    bytes_sent: int
    signature: str


class Server:
    def __init__(self):
        from moto.server import create_backend_app

        self._moto = create_backend_app("s3")
        self._one_at_a_time = threading.Lock()
        self.log = []
        self.reset()

    def reset(self):
        self.denies = lambda request: False
        #: Without s3:ListBucket on the whole bucket, S3 answers 403 for a missing key.
        self.hides_missing_keys = False
        #: Stands between moto's response and the client.
        self.alters = lambda request, response: response

    def allow_only_get_object(self, listed_prefix=None):
        """With a prefix, also s3:ListBucket on the condition that the listing is below it."""

        def denies(request):
            if "/" in request.path.strip("/"):
                return request.method not in ("GET", "HEAD")
            return not (listed_prefix and request.args.get("prefix", "").startswith(listed_prefix))

        self.denies, self.hides_missing_keys = denies, True

    @Request.application
    def __call__(self, request):
        with self._one_at_a_time:
            if self.denies(request):
                request.get_data()
                return Response(DENIAL, 403)
            response = Response.from_app(self._moto, request.environ, buffered=True)
            if self.hides_missing_keys and response.status_code == 404:
                return Response(DENIAL, 403)
            wanted, signature = map(request.headers.get, ["Range", "Authorization"])
            sent = len(response.get_data())
            self.log.append(Exchange(request.method, request.path, wanted, sent, signature or ""))
            return self.alters(request, response)

    def downloads(self, ending):
        """The sizes of what has been fetched from such files since the last call."""
        log, self.log = self.log, []
        return [x.bytes_sent for x in log if x.method == "GET" and x.path.endswith(ending)]


@contextmanager
def running():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    listener = make_server("127.0.0.1", 0, server, threaded=True)
    server.endpoint = f"http://127.0.0.1:{listener.server_port}"
    threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        listener.shutdown()
        listener.server_close()
