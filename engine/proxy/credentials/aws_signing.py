"""Replaces an AWS signature (version 4) that the sandbox made with placeholders."""

import hashlib
import re
import time
from urllib.parse import parse_qsl, quote, unquote_to_bytes

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from ...credentials.runtime_secrets import HeldSecret
from ...llm.framing import MESSAGE_LIMIT
from ..http import headers
from ..http.mitm_adapter import http
from ..origin import Refusal

_AUTHORIZATION = re.compile(
    rb"AWS4-HMAC-SHA256 +Credential=\w+/\d{8}/([a-z0-9-]+)/([a-z0-9-]+)/aws4_request, *"
    rb"SignedHeaders=([!-+\--~]+), *Signature=[0-9a-f]{64}"
)
_PAYLOAD = "x-amz-content-sha256"
_HASH = re.compile("[0-9a-f]{64}")
_UNSIGNED = ("UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER")

# The answers to some calls are credentials, which would work from anywhere and outlive the run.
# For STS these are the calls that make none, and for IAM those that do.
_HARMLESS_STS = {"getcalleridentity", "getaccesskeyinfo", "decodeauthorizationmessage"}
_MINTING_IAM = {
    *("createaccesskey", "createloginprofile", "updateloginprofile"),
    *("createservicespecificcredential", "resetservicespecificcredential"),
}
_MINTING_S3 = re.compile(r"[?&]session(?:[=&]|$)|/accessgrantsinstance/dataaccess", re.IGNORECASE)


class AwsSigning:
    """Holds what a request's own signature says: its region, service and signed headers."""

    def __init__(self, request: http.Request, authorization: bytes) -> None:
        match = _AUTHORIZATION.fullmatch(authorization)
        self._region, self._service, signed = map(
            bytes.decode, match.groups() if match else [b""] * 3
        )
        self._signed = {*signed.lower().split(";"), "host", "x-amz-date", "x-amz-security-token"}
        self._payload = b",".join(headers.values(request, _PAYLOAD.encode())).decode("latin-1")
        self._is_s3 = self._service.startswith("s3")
        self.needs_body = not self._payload or self._service in ("sts", "iam")

    def check(self, request: http.Request, body: bytes | None) -> None:
        """Raises `Refusal` for a request that cannot be signed, or must not be."""
        payload = self._payload
        if not self._service:
            why = "only Signature Version 4 for one region is supported, and not 4A"
        elif payload and payload not in _UNSIGNED and not _HASH.fullmatch(payload):
            why = "each chunk of its body has a signature. Turn off payload signing in the client"
        elif body is None and self.needs_body:
            why = (
                f"its whole body must be hashed first, and at most {MESSAGE_LIMIT >> 20} MB is held"
            )
        elif self._mints(request, body or b""):
            why = (
                "its answer would put credentials in the sandbox. "
                "For another role, grant a profile that assumes it"
            )
        else:
            return
        raise Refusal("credential", f"it is not signed for AWS: {why}")

    def sign(self, request: http.Request, body: bytes | None, keys: HeldSecret) -> None:
        """Replaces the signature. It is dated now, since the request may have waited."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers.remove(request, b"authorization", b"x-amz-security-token")
        request.headers["x-amz-date"] = now
        if keys.session_token:
            request.headers["x-amz-security-token"] = keys.session_token
        is_hashed = self._payload and (self.needs_body or self._payload not in _UNSIGNED)
        if body is not None and is_hashed:  # The proxy may have changed it.
            request.headers[_PAYLOAD] = hashlib.sha256(body).hexdigest()
        path, _, query = request.data.path.partition(b"?")
        url = f"https://{request.host_header}{path.decode('latin-1')}?{_canonical(query)}"
        unsigned = AWSRequest(request.method, url, data=body or b"")
        unsigned.context["timestamp"] = now
        unsigned.headers["host"] = request.host_header or ""
        for name in (self._signed | {_PAYLOAD}) - {"host"}:
            for value in headers.values(request, name.encode()):
                unsigned.headers[name] = value.decode(errors="replace")  # Adds one.
        kind = S3SigV4Auth if self._is_s3 else SigV4Auth
        signer = kind(Credentials(keys.key_id, keys.value), self._service, self._region)
        text = signer.string_to_sign(unsigned, signer.canonical_request(unsigned))
        request.headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={signer.scope(unsigned)}, "
            f"SignedHeaders={signer.signed_headers(signer.headers_to_sign(unsigned))}, "
            f"Signature={signer.signature(text, unsigned)}"
        )

    def is_stored_encoded(self, response: http.Response) -> bool:
        """Says whether a response is an object of S3 that was uploaded with a content coding."""
        is_object = self._is_s3 and response.status_code in (200, 206)
        return is_object and bool(headers.values(response, b"content-encoding"))

    def _mints(self, request: http.Request, body: bytes) -> bool:
        if self._is_s3:
            return bool(_MINTING_S3.search(unquote_to_bytes(request.data.path).decode("latin-1")))
        if self._service not in ("sts", "iam"):
            return False
        # Both speak forms alone, so a request that names its call in any other way is refused.
        path, _, query = request.data.path.partition(b"?")
        if (
            path != b"/"
            or "x-amz-target" in request.headers
            or "content-encoding" in request.headers
        ):
            return True
        fields = parse_qsl((query + b"&" + body).decode("latin-1").replace(";", "&"))
        calls = {
            value.strip().lower() for name, value in fields if name.strip().lower() == "action"
        }
        return not calls or bool(
            calls - _HARMLESS_STS if self._service == "sts" else calls & _MINTING_IAM
        )


def _canonical(query: bytes) -> str:
    """Escapes a query as a signature has it. Clients differ, and botocore takes it as it comes."""
    pairs = (pair.replace(b"+", b" ").partition(b"=")[::2] for pair in query.split(b"&") if pair)
    return "&".join("=".join(quote(unquote_to_bytes(part), "") for part in pair) for pair in pairs)
