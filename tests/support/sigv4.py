"""Checks AWS Signature Version 4 as its specification describes it, without botocore."""

import hashlib
import hmac
import re
from urllib.parse import parse_qsl, quote

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
)


def signer_of(received, secrets):
    """Returns the id of the key, among `secrets`, that signed a request. None if none did."""
    if not (match := _AUTHORIZATION.fullmatch(received.headers["Authorization"] or "")):
        return None
    key_id, scope, signed, signature = match.groups()
    names, date = signed.split(";"), received.headers["X-Amz-Date"]
    required = {"host", *(n.lower() for n in received.headers if n.lower().startswith("x-amz-"))}
    claimed = received.headers["X-Amz-Content-SHA256"] or received.sha256
    is_whole = "UNSIGNED-PAYLOAD" in claimed or claimed == received.sha256
    if key_id not in secrets or not (is_whole and required <= {*names} and scope[:8] == date[:8]):
        return None
    path, _, query = received.path.partition("?")
    pairs = sorted((quote(k, ""), quote(v, "")) for k, v in parse_qsl(query, True))
    canonical = [
        received.method,
        path if scope.split("/")[2] == "s3" else quote(path),
        "&".join(map("=".join, pairs)),
        *(
            f"{n}:{','.join(' '.join(v.split()) for v in received.headers.get_all(n))}"
            for n in names
        ),
        *("", signed, claimed),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secrets[key_id]}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key_id if key.hex() == signature else None
