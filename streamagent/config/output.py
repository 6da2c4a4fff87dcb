"""Where results go besides the bus."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from streamagent.config.base import Section, setting
from streamagent.errors import InputError


@dataclass(frozen=True)
class Output(Section):
    """Where decisions, plate messages and corrections go besides the bus."""

    folder: Path | None = setting(None, "A folder in which to keep a CSV file for each plate.")
    webhook: str | None = field(
        default=None, repr=False, metadata={"description": "A URL to post each result to."}
    )
    webhook_env: str | None = setting(None, "An environment variable that holds that URL.")
    webhook_file: Path | None = setting(None, "A file that holds that URL.")
    webhook_secret_env: str | None = setting(
        None, "An environment variable that holds the key to sign with."
    )
    webhook_secret_file: Path | None = setting(None, "A file that holds the key to sign with.")

    def __post_init__(self) -> None:
        if sum(map(bool, (self.webhook, self.webhook_env, self.webhook_file))) > 1:
            raise InputError("set only one of webhook, webhook_env and webhook_file")
        if self.webhook_secret_env and self.webhook_secret_file:
            raise InputError("set webhook_secret_env or webhook_secret_file, not both")
        if (self.webhook_secret_env or self.webhook_secret_file) and not self.posts:
            raise InputError("a webhook's secret needs webhook, webhook_env or webhook_file")
        if self.webhook:
            check_url(self.webhook)

    @property
    def posts(self) -> bool:
        return bool(self.webhook or self.webhook_env or self.webhook_file)


def check_url(url: str) -> None:
    """The error does not repeat the URL, which often holds a token."""
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not (sound and all("!" <= letter <= "~" for letter in url)):
        raise InputError("the webhook must be an http:// or https:// URL, in ASCII without spaces")
