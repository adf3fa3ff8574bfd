"""Fetch many URLs at a limit, against a server that this script starts. Run it with no arguments."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import paceline


class Catalogue(BaseHTTPRequestHandler):
    """Knows every item but number 13."""

    def do_GET(self) -> None:
        self.send_response(404 if self.path == "/items/13" else 200)
        self.end_headers()
        self.wfile.write(b'{"in_stock": true}')

    def log_message(self, *arguments: object) -> None:
        pass


def main() -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Catalogue) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = paceline.Client(rate="20/s", base_url=f"http://127.0.0.1:{server.server_port}")
        print(client.get_json("/items/1"))

        started, paths = time.monotonic(), [f"/items/{number}" for number in range(2, 22)]
        for path, result in zip(paths, client.map(paths), strict=True):
            if isinstance(result, paceline.ServiceError):
                print(f"{path}: {result.kind}")
        print(f"{len(paths)} requests in {time.monotonic() - started:.1f} s")
        server.shutdown()


if __name__ == "__main__":
    main()
