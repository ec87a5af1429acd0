"""Shows what a request would send, before it is answered: redacted, laid out, and safe to print."""

from ..control.messages import BodySize, Preview
from ..record.exchange import Exchange, HttpMessage
from ..record.redaction.redactor import Redactor, mask
from ..record.schema import BODY_LIMIT
from ..util.text import escape_controls
from .body_layout import laid_out


def body_size(sent: HttpMessage) -> BodySize:
    """Returns the size of a body that may still be arriving."""
    announced = _header(sent, b"content-length")
    if not sent.whole and announced.isascii() and announced.isdigit() and len(announced) < 19:
        return BodySize(bytes=int(announced), exact=True)
    return BodySize(bytes=sent.size, exact=sent.whole)


def preview(exchange: Exchange, sent: HttpMessage, redactor: Redactor) -> Preview:
    head, size = sent.head, body_size(sent)
    # What has arrived may end within a secret.
    end = min(BODY_LIMIT, len(head) if sent.whole else redactor.known.unfinished_from(head))
    clean = mask(head, redactor.find(head), 0, end)
    lines = laid_out(clean, _header(sent, b"content-type"), size["bytes"])
    headers = redactor.headers(sent.headers)
    return Preview(
        method=escape_controls(redactor.text(exchange.method)),
        url=escape_controls(redactor.text(exchange.url)),
        protocol=exchange.protocol,
        headers={escape_controls(name): escape_controls(value) for name, value in headers.items()},
        # Decoding can bring out a secret that was not recognised as it was sent.
        body=[escape_controls(redactor.text(line).expandtabs()) for line in lines],
        cut=sent.cut or end < len(head) or sent.size < size["bytes"] or not size["exact"],
        size=size,
    )


def _header(sent: HttpMessage, wanted: bytes) -> str:
    values = (value for name, value in sent.headers if name.lower() == wanted)
    return next(values, b"").decode(errors="replace")
