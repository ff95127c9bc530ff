"""Label Studio's REST API, with both kinds of token and with patience for a restarting server."""

import json
import time
from collections.abc import Iterator
from email.utils import formatdate
from typing import Any

import httpx

from annotate.label_studio.server import Address
from datatools.errors import ServiceError

PAGE_SIZE = 500
_PATIENCE_S = 60
_BUSY = (429, 502, 503, 504)


class Interrupted(ServiceError):
    """The connection broke during a request that must not simply be sent again."""


class Refused(ServiceError):
    """The server answered with an error."""

    status = 0


class Client:
    def __init__(self, address: Address) -> None:
        self.address = address
        local = httpx.URL(address.url).host in ("127.0.0.1", "localhost")
        # Loading certificates takes longer than a whole pull, and plain HTTP has no use for them.
        self._http = httpx.Client(
            base_url=address.url,
            timeout=httpx.Timeout(600, connect=10),
            trust_env=not local,
            verify=address.url.startswith("https"),
        )
        # A personal access token is a JWT, which buys short-lived access tokens.
        self._is_personal = address.api_key.count(".") == 2
        self._has_answered = False
        self.server_date = ""
        if self._is_personal:
            self._refresh()
        else:
            self._http.headers["Authorization"] = f"Token {address.api_key}"

    def close(self) -> None:
        self._http.close()

    def _refresh(self) -> None:
        self._http.headers.pop("Authorization", None)
        access = self._checked(self._send("POST", "/api/token/refresh/", True, json={"refresh": self.address.api_key}))[
            "access"
        ]
        self._http.headers["Authorization"] = f"Bearer {access}"

    def _send(self, method: str, path: str, repeatable: bool, **options: Any) -> httpx.Response:
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            try:
                response = self._http.request(method, path, **options)
                self._has_answered, self.server_date = True, response.headers.get("date") or formatdate()
                if response.status_code not in _BUSY:
                    return response
                problem, never_arrived = f"status {response.status_code}", response.status_code == 429
            except httpx.TransportError as error:
                problem, never_arrived = (
                    str(error) or type(error).__name__,
                    isinstance(error, httpx.ConnectError),
                )
            fix = "Check that it is running, and run the command again: it goes on where it stopped."
            if not self._has_answered or time.monotonic() > deadline:
                raise ServiceError(self.address.url, f"Label Studio does not answer ({problem})", fix)
            if not (repeatable or never_arrived):
                raise Interrupted(self.address.url, f"the connection broke ({problem})", fix)
            time.sleep(1)

    def _checked(self, response: httpx.Response) -> Any:
        if response.status_code == 401:
            fix = "Put a valid token from Account & Settings into LABEL_STUDIO_API_KEY."
            raise ServiceError(self.address.url, "Label Studio does not accept the token", fix)
        if not response.is_success:
            cause = (
                f"Label Studio answered {response.status_code} to {response.request.url.path} ({response.text[:300]})"
            )
            error = Refused(self.address.url, cause, "Check the address, and the server's log.")
            error.status = response.status_code
            raise error
        return response.json() if "json" in response.headers.get("content-type", "") and response.content else None

    def call(self, method: str, path: str, *, repeatable: bool | None = None, **options: Any) -> Any:
        """The decoded answer. Everything but a POST is sent again after a broken connection."""
        repeatable = method != "POST" if repeatable is None else repeatable
        response = self._send(method, path, repeatable, **options)
        if response.status_code == 401 and self._is_personal:
            self._refresh()
            response = self._send(method, path, repeatable, **options)
        return self._checked(response)

    def get_if_there(self, path: str, **parameters: Any) -> Any:
        try:
            return self.call("GET", path, params=parameters) or {}
        except Refused as error:
            if error.status in (403, 404):
                return None
            raise

    def tasks(self, project_id: int, fields: str, changed_since: str | None = None) -> Iterator[list[dict[str, Any]]]:
        """Pages of tasks. They are cut by id, so that a task deleted meanwhile hides no other."""
        last_id = 0
        while True:
            filters = [{"filter": "filter:tasks:id", "operator": "greater", "type": "Number", "value": last_id}]
            if changed_since:
                filters.append(
                    {
                        "filter": "filter:tasks:updated_at",
                        "operator": "greater",
                        "type": "Datetime",
                        "value": changed_since,
                    }
                )
            query = json.dumps({"filters": {"conjunction": "and", "items": filters}, "ordering": ["tasks:id"]})
            parameters = {
                "project": project_id,
                "page_size": PAGE_SIZE,
                "include": fields,
                "resolve_uri": "false",
                "query": query,
            }
            page = self.call(
                "GET",
                "/api/tasks/",
                params=parameters | ({"fields": "all"} if "annotations" in fields else {}),
            )["tasks"]
            yield page
            if len(page) < PAGE_SIZE:
                return
            last_id = page[-1]["id"]
