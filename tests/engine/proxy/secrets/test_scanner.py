"""The search of a stream finds a secret in every form, however the stream is cut."""

import base64
import bz2
import gzip
import html
import io
import json
import lzma
import os
import random
import subprocess
import sys
import zipfile
import zlib
from urllib.parse import quote, urlencode

import brotli
import pytest
import requests

from crenel.engine.model.secret_name import SecretName
from crenel.engine.proxy.secrets.scanner import SecretScanner
from crenel.engine.record.redaction.known_secrets import KnownSecrets
from support.backends import need
from support.fake_secrets import DOTENV, KEY, know_secrets

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FILE = DOTENV.encode()
NOISE = random.Random(1).randbytes(5000)


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("noise", NOISE)
        archive.writestr("stored", b"as it is", zipfile.ZIP_STORED)
        archive.writestr(".env", content)
    return file.getvalue()


def in_json(content):
    return json.dumps({"file": content.decode()}).encode()


FORMS = {
    "plain": FILE,
    "json": in_json(FILE),
    "json twice": in_json(in_json(FILE)),
    "url": quote(FILE).encode(),
    "form": urlencode({"file": FILE}).encode(),
    "html": html.escape(DOTENV).encode(),
    "utf-16": DOTENV.encode("utf-16"),
    "base64": base64.b64encode(FILE),
    "base64 for a url": base64.urlsafe_b64encode(FILE),
    "base64 in a form": urlencode({"file": base64.b64encode(FILE)}).encode(),
    "gzip": gzip.compress(FILE),
    "gzip in a part": b"--part\r\n\r\n" + gzip.compress(NOISE + FILE) + b"\r\n--part--",
    "a second gzip": gzip.compress(NOISE) + NOISE + gzip.compress(FILE),
    "zlib": zlib.compress(FILE),
    "zstd": zstd.compress(FILE),
    "xz": lzma.compress(FILE),
    "bzip2": bz2.compress(FILE),
    "bzip2 in small blocks": bz2.compress(FILE, 1),
    "bzip2 in base64": base64.b64encode(bz2.compress(FILE, 1)),
    "zip": zipped(FILE),
    "gzip in a zip": zipped(gzip.compress(FILE)),
    "gzip in base64": in_json(base64.b64encode(gzip.compress(NOISE + FILE))),
    "gzip in wrapped base64": in_json(base64.encodebytes(gzip.compress(NOISE + FILE))),
    "zip in base64 in a form": quote(base64.encodebytes(zipped(FILE)), safe="").encode(),
}


def found(data, size, coding=b"", known=know_secrets()):  # noqa: B008
    scanner = SecretScanner(known, coding)
    for at in range(0, len(data), size):
        scanner.feed(data[at : at + size])
    return sorted(each.name for each in scanner.names)


@pytest.mark.parametrize("form", FORMS)
def test_both_secrets_are_found(form):
    for size in (2, 7, 1000, 1 << 20):
        assert found(FORMS[form], size) == ["DB_PASSWORD", "STRIPE_KEY"], size


@pytest.mark.parametrize(
    ("coding", "data"),
    [
        (b"br", brotli.compress(FILE * 3)),
        (b"deflate", zlib.compress(FILE * 3)),
        (b"deflate", zlib.compress(FILE * 3, wbits=-zlib.MAX_WBITS)),
    ],
    ids=["brotli", "deflate", "deflate without a header"],
)
def test_a_content_coding_needs_no_signature(coding, data):
    assert found(data, 7, coding) == ["DB_PASSWORD", "STRIPE_KEY"]


def test_marks_are_found_as_real_programs_escape_them():
    need("node")
    secret = "Fa8Q~k*e!2m@Zp$7w^L`it's/9+x"
    (known := KnownSecrets()).add(secret, SecretName("CLIENT_SECRET", ".env"))
    in_node = "new URLSearchParams({K}), encodeURI(K), new URL('http://a.test/?' + K)"
    script = f'node -p "K = process.env.K; [{in_node}].join(String.fromCharCode(10))"; '
    script += "declare -p K; set | grep ^K="
    environment = {"K": secret, "PATH": os.environ["PATH"]}
    lines = subprocess.check_output(["bash", "-c", script], env=environment).splitlines()
    lines.append(requests.utils.requote_uri(secret).encode())
    assert [found(line, 9, known=known) for line in lines] == [["CLIENT_SECRET"]] * 6


@pytest.mark.parametrize("wrap", [bytes, in_json, lambda text: quote(text, safe="").encode()])
def test_base64_is_found_wherever_its_lines_end(wrap):
    for padding in range(60):
        data = wrap(base64.encodebytes(b"#" * padding + FILE))
        assert found(data, 50) == ["DB_PASSWORD", "STRIPE_KEY"], padding


def test_other_data_holds_nothing():
    data = NOISE + base64.b64encode(NOISE) + zipped(NOISE) + b"\x1f\x8b\x08" * 99 + FILE[:-40]
    assert found(data.replace(KEY[-4:].encode(), b"...."), 999) == []


@pytest.mark.parametrize("form", ["plain", "base64", "gzip in a part", "zip"])
def test_nothing_of_a_secret_is_settled_before_it_is_found(form):
    data, scanner = b" " * 100 + FORMS[form], SecretScanner(know_secrets())
    while not scanner.names:
        settled = scanner.settled(exactly=True)
        scanner.feed(data[scanner.size : scanner.size + 1])
    assert settled <= (scanner.matches[0].start if scanner.matches else 110)


def test_a_bomb_is_unpacked_only_so_far():
    bomb = gzip.compress(bytes(40 << 20) + FILE, 1)
    assert found(bomb + FILE.partition(b"DB_")[0], 1 << 20) == ["STRIPE_KEY"]
