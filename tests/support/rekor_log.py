"""A stand-in for a Rekor log on loopback, after the published v1 and v2 APIs.

It checks each signature, keeps an RFC 6962 tree, and signs checkpoints as C2SP notes.
"""

import json
import threading
from base64 import b64decode, b64encode
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

ORIGIN = "rekor.test"
ENTERED_AT = 1_800_000_000
# A v1 log counts its entries across shards, and its proofs within one.
EARLIER_SHARDS = 1000


def base64(data):
    return b64encode(data).decode()


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def split(leaves):
    middle = 1 << (len(leaves) - 1).bit_length() - 1
    return leaves[:middle], leaves[middle:]


def root_of(leaves):
    if len(leaves) == 1:
        return sha256(b"\0" + leaves[0]).digest()
    return sha256(b"\1" + b"".join(map(root_of, split(leaves)))).digest()


def path_to(index, leaves):
    if len(leaves) == 1:
        return []
    left, right = split(leaves)
    if index < len(left):
        return [*path_to(index, left), root_of(right)]
    return [*path_to(index - len(left), right), root_of(left)]


class Log:
    def __init__(self):
        self.url = None
        self.key = ec.generate_private_key(ec.SECP256R1())
        form = (serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        self.public = self.key.public_key().public_bytes(*form)
        self.id = sha256(self.public).digest()
        self.leaves = [b"earlier %d" % number for number in range(6)]
        self.requests = []
        self.answer = None
        """A status and a body to give in place of the true answer."""

    def trusted_root(self):
        key = {"rawBytes": base64(self.public), "keyDetails": "PKIX_ECDSA_P256_SHA_256"}
        log = {
            "baseUrl": self.url,
            "hashAlgorithm": "SHA2_256",
            "publicKey": key | {"validFor": {"start": "2020-01-01T00:00:00Z"}},
            "logId": {"keyId": base64(self.id)},
        }
        media_type = "application/vnd.dev.sigstore.trustedroot+json;version=0.1"
        empty = {"certificateAuthorities": [], "ctlogs": [], "timestampAuthorities": []}
        return json.dumps({"mediaType": media_type, "tlogs": [log], **empty})

    def post_v1(self, request):
        signed = request["spec"]["signature"]
        key = serialization.load_pem_public_key(b64decode(signed["publicKey"]["content"]))
        self._check(key, signed, bytes.fromhex(request["spec"]["data"]["hash"]["value"]))
        body = canonical(request)
        if body in self.leaves:
            location = f"/api/v1/log/entries/{root_of([body]).hex()}"
            return 409, {"code": 409, "message": "an equivalent entry exists"}, location
        self.leaves.append(body)
        return 201, self.get_v1(root_of([body]).hex()), None

    def get_v1(self, uuid):
        index = [root_of([leaf]).hex() for leaf in self.leaves].index(uuid)
        entry = {
            "body": base64(self.leaves[index]),
            "integratedTime": ENTERED_AT,
            "logID": self.id.hex(),
            "logIndex": EARLIER_SHARDS + index,
        }
        proof = {
            "logIndex": index,
            "rootHash": root_of(self.leaves).hex(),
            "treeSize": len(self.leaves),
            "hashes": [node.hex() for node in path_to(index, self.leaves)],
            "checkpoint": self._checkpoint(),
        }
        promise = base64(self._sign(canonical(entry)))
        verification = {"inclusionProof": proof, "signedEntryTimestamp": promise}
        return {uuid: entry | {"verification": verification}}

    def post_v2(self, request):
        signed, digest = (
            request["hashedRekordRequestV002"][name] for name in ("signature", "digest")
        )
        der = b64decode(signed["verifier"]["publicKey"]["rawBytes"])
        self._check(serialization.load_der_public_key(der), signed, b64decode(digest))
        record = {"data": {"algorithm": "SHA2_256", "digest": digest}, "signature": signed}
        spec, index = {"hashedRekordV002": record}, len(self.leaves)
        body = canonical({"apiVersion": "0.0.2", "kind": "hashedrekord", "spec": spec})
        if body in self.leaves:
            return 409, {"code": 6, "message": "an equivalent entry already exists"}, None
        self.leaves.append(body)
        proof = {
            "logIndex": str(index),
            "rootHash": base64(root_of(self.leaves)),
            "treeSize": str(len(self.leaves)),
            "hashes": [base64(node) for node in path_to(index, self.leaves)],
            "checkpoint": {"envelope": self._checkpoint()},
        }
        entry = {
            "logIndex": str(index),
            "logId": {"keyId": base64(self.id)},
            "kindVersion": {"kind": "hashedrekord", "version": "0.0.2"},
            "integratedTime": "0",
            "inclusionPromise": None,
            "inclusionProof": proof,
            "canonicalizedBody": base64(self.leaves[index]),
        }
        return 201, entry, None

    def _check(self, key, signed, digest):
        key.verify(b64decode(signed["content"]), digest, ec.ECDSA(utils.Prehashed(hashes.SHA256())))

    def _sign(self, data):
        return self.key.sign(data, ec.ECDSA(hashes.SHA256()))

    def _checkpoint(self):
        note = f"{ORIGIN}\n{len(self.leaves)}\n{base64(root_of(self.leaves))}\n"
        return f"{note}\n— {ORIGIN} {base64(self.id[:4] + self._sign(note.encode()))}\n"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        log = self.server.log
        log.requests.append(self.rfile.read(int(self.headers["Content-Length"])))
        post = {"/api/v1/log/entries": log.post_v1, "/api/v2/log/entries": log.post_v2}[self.path]
        self._reply(*log.answer or post(json.loads(log.requests[-1])))

    def do_GET(self):
        self._reply(200, self.server.log.get_v1(self.path.removeprefix("/api/v1/log/entries/")))

    def _reply(self, status, value, location=None):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def running_log():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.log = Log()
        server.log.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.log
        finally:
            server.shutdown()
