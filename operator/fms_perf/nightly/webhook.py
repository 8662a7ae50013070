"""One message for each regression, to a Slack-compatible webhook."""

import html
import logging

import requests

from fms_perf import redaction, store

log = logging.getLogger(__name__)
_LONGEST = 3000


def post_once(url: str | None, run: store.Run, text: str) -> None:
    """Posts unless this run's message has been delivered. A failure is logged, and the next call tries again."""
    receipt = run.path / "notified"
    if not url or receipt.exists():
        return
    # Slack reads <...> as a link or a mention, and by default * _ ~ as markup.
    message = {"text": html.escape(redaction.masked(text)[:_LONGEST], quote=False), "mrkdwn": False}
    message |= {"unfurl_links": False, "unfurl_media": False}
    try:
        status = requests.post(url.strip(), json=message, timeout=20, allow_redirects=False).status_code
    except requests.RequestException as error:  # its message would quote the address, which is a secret
        log.warning("The webhook was not reached (%s).", type(error).__name__)
        return
    if status >= 300:
        log.warning("The webhook refused the message with HTTP %d.", status)
        return
    receipt.touch()
