"""Posts each result to `output.webhook`, in order and at least once.

The URL and the secret never reach a log, so a failure is told in words of our own or the system's.
"""

import base64
import hashlib
import hmac
import ssl
import urllib.request
from contextlib import ExitStack
from http.client import HTTPException
from urllib.error import URLError
from urllib.parse import unquote_to_bytes, urlsplit

import msgspec
import structlog

from streamagent.bus import Bus
from streamagent.config import Config
from streamagent.config.output import Output, check_url
from streamagent.formats.secret import read_secret
from streamagent.service.bench.parts import BenchMetrics, Going
from streamagent.service.bench.results import POLL_SECONDS, Result, Results, progress_file

TIMEOUT_SECONDS = 30
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0  # seconds between attempts

log = structlog.get_logger()


class Webhook:
    def __init__(self, output: Output) -> None:
        url = output.webhook or read_secret(
            "output.webhook", output.webhook_env, output.webhook_file
        )
        check_url(url)
        self._secret = read_secret(
            "output.webhook_secret", output.webhook_secret_env, output.webhook_secret_file
        )
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self._url = parts._replace(netloc=host).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "streamagent"}
        if login:
            encoded = base64.b64encode(unquote_to_bytes(login)).decode()
            self._headers["Authorization"] = f"Basic {encoded}"
        # Without the handler for redirects, which would turn the POST into a GET that succeeds.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))

    def deliver(self, config: Config, bus: Bus, metrics: BenchMetrics, going: Going) -> None:
        undelivered = metrics.undelivered.labels("webhook")
        with ExitStack() as stack:
            results = Results(bus, progress_file(config), stack)
            while going(POLL_SECONDS):
                for result in results.poll():
                    undelivered.set(result.record.timestamp / 1000)
                    if not self._insist(result, results, going):
                        return
                    results.mark_done([result])
                    metrics.delivered.labels("webhook").inc()
                undelivered.set(0)

    def _insist(self, result: Result, results: Results, going: Going) -> bool:
        """False if it was told to stop first."""
        pause, told = 0.0, None
        while going(pause):
            results.registry.poll(0)
            if results.is_forgotten(result):
                return True
            if (cause := self._post(result)) is None:
                if told:
                    log.info("the webhook takes results again")
                return True
            if cause != told:
                log.warning("the webhook did not take a result; trying until it does", cause=cause)
            pause, told = min(2 * pause or FIRST_PAUSE, LONGEST_PAUSE), cause
        return False

    def _post(self, result: Result) -> str | None:
        """Returns why it failed."""
        body = msgspec.json.encode({"type": result.topic.removesuffix("s"), **result.body})
        headers = self._headers | {"Idempotency-Key": hashlib.sha256(body).hexdigest()[:32]}
        if self._secret:
            signature = hmac.new(self._secret.encode(), body, "sha256").hexdigest()
            headers["X-Streamagent-Signature"] = f"sha256={signature}"
        try:
            request = urllib.request.Request(self._url, body, headers)
            with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                return None if 200 <= response.status < 300 else f"HTTP status {response.status}"
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, ssl.SSLError):  # whose text may name the host
                return f"TLS failed: {cause.reason}"
            return getattr(cause, "strerror", None) or type(cause).__name__
