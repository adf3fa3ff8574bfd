"""The blocking client."""

from __future__ import annotations

from ._base import BaseClient
from ._response import Response

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterable
    from typing import Any, Self, Unpack

    from ._errors import ServiceError
    from ._records import State
    from ._types import Job, Options


class Client(BaseClient):
    """An HTTP client that keeps to each host's limits.

    One client serves any number of threads, survives a fork, and can be pickled. It releases the GIL while it
    waits, and Ctrl-C interrupts any wait.
    """

    def request(self, method: str, url: str, **options: Unpack[Options]) -> Response:
        """Wait for a turn, send, retry as needed, and return the response.

        Args:
            params: The query: a mapping, pairs, or text that is already encoded.
            headers: Replace the client's headers of the same names. A value of None removes one.
            data: A form's fields, or anything that `content` takes.
            content: Bytes, text, a `Path`, a file or an iterable of bytes.
            json: A value to send as JSON.
            files: Files for a multipart form: each a file, or `(filename, file[, content type])`.
            auth: Replaces the client's.
            stream: Return once the head of a successful response has come.
            allow_redirects: With False, a redirect is returned as the response.
            timeout: The longest silence from the server. Time in the queue does not count.
            max_wait: The longest time in the queue. A request that could not make it fails at once.
            deadline: The longest time for the whole call.
            priority: Higher goes first among this client's waiting requests.
            cost: How many requests this counts as, or amounts such as `{"tokens": 800}`.
            idempotent: Whether it is safe to send again when it may have been carried out.
            bypass: Skip the queue and the pacing. It is still counted, and still obeys a hold.

        Raises:
            ServiceError: For any verdict but `ok`, as the subclass for its kind: a 404 is a `NotFoundError`.
        """
        return Response(self._start(method, url, options).wait())

    def get(self, url: str, **options: Unpack[Options]) -> Response:
        """Send a GET. See `request`."""
        return self.request("GET", url, **options)

    def head(self, url: str, **options: Unpack[Options]) -> Response:
        """Send a HEAD. See `request`."""
        return self.request("HEAD", url, **options)

    def options(self, url: str, **options: Unpack[Options]) -> Response:
        """Send an OPTIONS. See `request`."""
        return self.request("OPTIONS", url, **options)

    def post(self, url: str, **options: Unpack[Options]) -> Response:
        """Send a POST, which is sent again only if that is known to be safe. See `request`."""
        return self.request("POST", url, **options)

    def put(self, url: str, **options: Unpack[Options]) -> Response:
        """Send a PUT. See `request`."""
        return self.request("PUT", url, **options)

    def patch(self, url: str, **options: Unpack[Options]) -> Response:
        """Send a PATCH, which is sent again only if that is known to be safe. See `request`."""
        return self.request("PATCH", url, **options)

    def delete(self, url: str, **options: Unpack[Options]) -> Response:
        """Send a DELETE. See `request`."""
        return self.request("DELETE", url, **options)

    def get_text(self, url: str, **options: Unpack[Options]) -> str:
        """Send a GET, and return the body as text."""
        return self.get(url, **options).text

    def get_json(self, url: str, **options: Unpack[Options]) -> Any:
        """Send a GET, and return the body as JSON."""
        return self.get(url, **options).json()

    def post_json(self, url: str, **options: Unpack[Options]) -> Any:
        """Send a POST, and return the response's body as JSON."""
        return self.post(url, **options).json()

    def map(
        self,
        requests: Iterable[Job],
        *,
        method: str = "GET",
        ahead: int = 1024,
        progress: bool = False,
        **options: Unpack[Options],
    ) -> Generator[Response | ServiceError, None, None]:
        """Send many requests at once, and yield a response or an error for each, in order.

        Closing the generator cancels the requests that it has begun.

        Args:
            requests: URLs, or mappings of `request`'s arguments such as `{"url": url, "json": row}`.
            method: For requests that name none.
            ahead: The most requests that are begun and not yet yielded, which bounds memory.
            progress: Show a progress bar. This needs `tqdm`.
            options: Keywords for every request.
        """
        from ._map import in_order

        return in_order(lambda job: self._start_job(job, method, options), requests, ahead, progress)

    def state(self, url: str = "") -> State:
        """Return the budget that a request to `url` would spend. Nothing is sent."""
        return self._state(url).wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
