"""Real botocore clients with placeholder keys, against a server that checks their signatures."""

import gzip
import io
import json
import os
import re
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from crenel.engine.credentials import aws_profile, store
from crenel.engine.credentials.grant import AwsProfile, Grant, checked_host, placeholder_for
from crenel.engine.credentials.runtime_secrets import Credential
from crenel.engine.model.secret_name import SecretName
from crenel.engine.util.errors import CrenelError
from support.backends import PYTHON_MOUNTS
from support.fake_secrets import PASSWORD, know_secrets
from support.grants import SECRET, files_holding
from support.model_apis import bedrock as frames
from support.model_server import message, message_events
from support.sigv4 import signer_of

PLACEHOLDER = placeholder_for("aws", "")
TOKEN = "Tk3nOfTh3S3ss10n/Zz9+Yy8"
KEYS = {"OWNKEY": SECRET, "ROLEKEY": SECRET[::-1]}
STATIC = f"aws_access_key_id=OWNKEY\naws_secret_access_key={SECRET}\n"
IDENTITY = b"<R><GetCallerIdentityResult><Account>1</Account></GetCallerIdentityResult></R>"
BEDROCK = "/model/vendor.model-v1%3A0/invoke"
SESSION = botocore.session.Session()


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    """The user's AWS configuration, and none of this machine's."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (file := tmp_path / "aws-config").write_text(
        f"[default]\nregion=eu-west-1\n{STATIC}aws_session_token={TOKEN}\n"
    )
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(file))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    return file


@pytest.fixture
def origin(net):
    origin = net.origin()
    origin.routes["/"] = lambda handler: handler.reply(IDENTITY)
    return origin


def unlocked(destination, writable=()):
    hosts, source = (checked_host(destination),), AwsProfile("", "eu-west-1", anywhere=False)
    wanted = Grant("aws", hosts, ("KEY",), "Authorization", PLACEHOLDER, "2027", None, source)
    saved = store.save(wanted, "", use_keyring=False, attended=False)
    return Credential.unlock(saved, writable, attended=False)


@pytest.fixture
def served(net, origin):
    return net.proxy(origin, credentials=[unlocked(origin.destination)])


def client(served, origin, service, **options):
    config = Config(proxies={"https": served.url}, retries={"total_max_attempts": 1}, **options)
    keys = {"aws_access_key_id": PLACEHOLDER, "aws_secret_access_key": PLACEHOLDER}
    return SESSION.create_client(
        service,
        "eu-west-1",
        endpoint_url=origin.url(""),
        verify=str(served.ca),
        config=config,
        **keys,
    )


def signers(origin):
    return [signer_of(request, KEYS) for request in origin.requests]


def test_s3_in_each_way_of_sending_a_body(served, origin, crenel_home):
    key, big = "a b//ü+(1)/../x", os.urandom(3 << 20)
    origin.routes[f"/bucket/{quote(key)}"] = lambda handler: handler.reply(b"")
    origin.routes["/bucket"] = lambda handler: handler.reply(b"<ListBucketResult/>")
    plain = {"request_checksum_calculation": "when_required"}
    for options in ({}, *(plain | {"s3": {"payload_signing_enabled": it}} for it in (True, False))):
        s3 = client(served, origin, "s3", **options)
        for body in (b"small", io.BytesIO(big)):
            s3.put_object(Bucket="bucket", Key=key, Body=body, Metadata={"note": "two  spaces"})
    s3.list_objects_v2(Bucket="bucket", Prefix=key, Delimiter="/")
    assert signers(origin) == ["OWNKEY"] * 7
    kinds = [request.headers["X-Amz-Content-SHA256"] for request in origin.requests[1:6:2]]
    assert kinds[::2] == ["STREAMING-UNSIGNED-PAYLOAD-TRAILER", "UNSIGNED-PAYLOAD"]
    assert len(kinds[1]) == 64 and origin.requests[3].body == big
    assert {request.headers["X-Amz-Security-Token"] for request in origin.requests} == {TOKEN}
    assert {entry["decision_trace"]["grant"] for entry in served.network(7)} == {"aws"}
    assert not files_holding(crenel_home, SECRET, TOKEN)


def test_an_object_that_is_stored_compressed_stays_so_and_an_error_is_masked(served, origin):
    packed, s3 = gzip.compress(b"page"), client(served, origin, "s3")
    head = {"Content-Encoding": "gzip", "ETag": TOKEN}
    origin.routes["/bucket/page"] = lambda handler: handler.reply(packed, 200, head)
    stored = s3.get_object(Bucket="bucket", Key="page")
    assert (stored["Body"].read(), stored["ETag"]) == (packed, "*" * len(TOKEN))
    error = f"<Error><Message>{TOKEN}</Message></Error>".encode()
    origin.routes["/bucket/page"] = lambda handler: handler.reply(error, 403)
    with pytest.raises(ClientError, match=r": \*{24}$"):
        s3.get_object(Bucket="bucket", Key="page")


def test_a_session_token_is_masked_in_the_hex_dump_of_a_signature_error(served, origin):
    def mismatch(handler):
        dump = f"GET\n{handler.headers['X-Amz-Security-Token']}\n".encode().hex(" ")
        handler.reply(f"<CanonicalRequestBytes>{dump}</CanonicalRequestBytes>".encode(), 403)

    origin.routes["/bucket"] = mismatch
    options = ("--aws-sigv4", "aws:amz:eu-west-1:s3", "-u", f"{PLACEHOLDER}:{PLACEHOLDER}")
    stars = "*" * (3 * len(TOKEN) - 1)
    assert f"54 0a {stars} 0a<" in served.curl(*options, origin.url("/bucket")).stdout.decode()


def test_a_large_body_is_hashed_and_one_that_was_masked_is_signed_as_it_leaves(net, origin):
    rule = 'secret mask "PAY" "a.test:*"'
    served = net.proxy(origin, rule, credentials=[unlocked(origin.destination)])
    served.call(served.recorder.redactor.known.add, "pay-8Hq2Lm5Zx9", SecretName("PAY", ".env"))
    bedrock = client(served, origin, "bedrock-runtime")
    for body in (b"x" * (5 << 20), b"key pay-8Hq2Lm5Zx9"):
        bedrock.invoke_model(modelId="vendor.model-v1:0", body=body)
    assert signers(origin) == ["OWNKEY"] * 2
    assert (origin.requests[1].path, origin.requests[1].body) == (BEDROCK, b"key " + b"*" * 14)
    with pytest.raises(ClientError, match="at most 32 MB"):
        bedrock.invoke_model(modelId="vendor.model-v1:0", body=bytes(36 << 20))


@pytest.mark.parametrize("api", ["converse", "invoke"])
def test_bedrock_gets_stand_ins_that_are_signed_and_its_client_gets_the_secret(net, origin, api):
    def echo(handler):
        (seen,) = re.findall(r"crenel_secret_\w+", origin.requests[-1].body.decode())
        calls = [("Write", {"content": seen})]
        if api == "converse":
            events = frames.converse_events(frames.converse(calls))
        else:
            events = map(frames.chunk, message_events(message(calls)))
        handler.reply(b"".join(map(frames.frame, events)))

    for action in ("converse-stream", "invoke-with-response-stream"):
        origin.routes[f"/model/m/{action}"] = echo
    served = net.proxy(origin, credentials=[unlocked(origin.destination)])
    served.call(know_secrets, served.recorder.redactor.known)
    bedrock = client(served, origin, "bedrock-runtime")
    messages = [{"role": "user", "content": [{"text": PASSWORD}]}]
    if api == "converse":
        events = bedrock.converse_stream(modelId="m", messages=messages)["stream"]
        deltas = [each.get("contentBlockDelta", {}).get("delta", {}) for each in events]
        pieces = [delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta]
    else:
        body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": messages})
        events = bedrock.invoke_model_with_response_stream(modelId="m", body=body)["body"]
        deltas = [json.loads(each["chunk"]["bytes"]).get("delta", {}) for each in events]
        pieces = [delta.get("partial_json", "") for delta in deltas]
    assert json.loads("".join(pieces)) == {"content": PASSWORD} and signers(origin) == ["OWNKEY"]


def test_curl_signs_too_and_may_wait_for_a_100_before_the_body(served, origin):
    options = ("--aws-sigv4", "aws:amz:eu-west-1:lambda", "-u", f"{PLACEHOLDER}:{PLACEHOLDER}")
    waiting = ("-H", "Expect: 100-continue", "--expect100-timeout", "600", "-d", "body")
    assert served.curl(*options, *waiting, origin.url("/echo?b=a/c&a")).stdout == b"body"
    chunks = ("-H", "X-Amz-Content-SHA256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "-d", "body")
    assert b"each chunk" in served.curl(*options, *chunks, origin.url()).stdout
    assert signers(origin) == ["OWNKEY"]


def test_calls_that_would_give_the_sandbox_credentials_are_refused(served, origin):
    sts, iam = client(served, origin, "sts"), client(served, origin, "iam")
    assert sts.get_caller_identity()["Account"] == "1"
    for call in (
        sts.get_session_token,
        lambda: sts.assume_role(RoleArn="arn:aws:iam::1:role/admin", RoleSessionName="me"),
        iam.create_access_key,
        lambda: client(served, origin, "s3").create_session(Bucket="bucket"),
    ):
        with pytest.raises(Exception, match=r"403|credentials in the sandbox"):
            call()
    iam.delete_role(RoleName="old")
    assert signers(origin) == ["OWNKEY"] * 2


def test_a_presigned_url_gets_no_key_and_the_summary_says_why(served, origin):
    s3 = client(served, origin, "s3", signature_version="s3v4")
    served.curl(s3.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "k"}))
    assert PLACEHOLDER in origin.requests[0].path
    assert "no presigned URL" in served.call(served.proxy.warnings)[0]


def test_an_assumed_role_signs_and_is_renewed_when_it_expires(
    net, origin, config, monkeypatch, crenel_home
):
    def assume(handler):
        expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        fields = {"AccessKeyId": "ROLEKEY", "SecretAccessKey": KEYS["ROLEKEY"]}
        fields |= {"SessionToken": f"{TOKEN}{len(sts.requests)}", "Expiration": expiry}
        keys = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
        handler.reply(f"<R>{result}</R>".encode())

    (sts := net.origin(tls=False)).routes["/"] = assume
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://127.0.0.1:{sts.port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    own = json.dumps({"Version": 1, "AccessKeyId": "OWNKEY", "SecretAccessKey": SECRET})
    config.write_text(
        "[default]\nregion=eu-west-1\nrole_arn=arn:aws:iam::1:role/agent\nsource_profile=own\n"
        f"[profile own]\ncredential_process=echo '{own}'\n"
    )
    served = net.proxy(origin, credentials=[credential := unlocked(origin.destination)])
    assert 3000 < credential.held.due - datetime.now(UTC).timestamp() < 3600
    client(served, origin, "sts").get_caller_identity()
    credential.held = credential.held._replace(due=0)
    client(served, origin, "sts").get_caller_identity()
    assert (signers(sts), signers(origin)) == (["OWNKEY"] * 2, ["ROLEKEY"] * 2)
    assert origin.requests[1].headers["X-Amz-Security-Token"] == f"{TOKEN}2"
    assert {f"{TOKEN}1", f"{TOKEN}2"} <= served.recorder.redactor.known.names.keys()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("credential_process={}/keys", "where a sandbox can write"),
        (f"credential_process=sh -c 'echo {SECRET} >&2; exit 1'", "gave no keys"),
        (
            "sso_start_url=https://a.test\nsso_region=eu-west-1\nsso_account_id=1\nsso_role_name=r",
            "aws sso login",
        ),
        ("", "no credentials"),
    ],
    ids=["workspace", "fails", "SSO", "none"],
)
def test_a_profile_that_gives_no_keys_says_why(config, workspace, settings, message):
    (workspace / "keys").write_text(f"#!/bin/sh\ntouch {workspace}/ran")
    (workspace / "keys").chmod(0o755)
    config.write_text(f"[default]\n{settings.format(workspace)}\n")
    with pytest.raises(CrenelError, match=message) as error:
        unlocked("a.test", [workspace])
    assert SECRET not in str(error.value) and not (workspace / "ran").exists()


def test_by_default_it_allows_no_host_that_a_stranger_can_have_and_signs_for_any(crenel):
    assert "no secret is stored" in crenel("grant", "aws").stderr
    grant = store.load("aws")
    services = ("bedrock-runtime", "bedrock", "sts")
    assert [str(rule.targets[0]) for rule in grant.rules] == [
        f"{service}.eu-west-1.amazonaws.com:443" for service in services
    ]
    assert grant.ports_at("bucket.s3.amazonaws.com") == {443}
    assert not grant.ports_at("notamazonaws.com")


def test_a_grant_for_the_default_profile_does_not_follow_the_shell(config, monkeypatch):
    keys = "aws_access_key_id={}\naws_secret_access_key={}\n"
    config.write_text(
        f"[default]\n{keys.format('OWNKEY', SECRET)}[profile prod]\n{keys.format('PRODKEY', 'x')}"
    )
    monkeypatch.setenv("AWS_PROFILE", "prod")
    assert SECRET in aws_profile.keys_of("", [])


def test_a_run_has_placeholders_and_the_region(crenel, bubblewrap, site, crenel_home):
    site.routes["/"] = lambda handler: handler.reply(IDENTITY)
    crenel("grant", "aws", f"--host={site.destination}")
    assert not store.load("aws").ports_at("s3.amazonaws.com")
    code = f"""import os, botocore.session
sts = botocore.session.Session().create_client("sts", endpoint_url="{site.url("")}")
print(sts.get_caller_identity()["Account"], sts.meta.region_name, os.environ)"""
    flags = [
        *site.known,
        "--grant=aws",
        *PYTHON_MOUNTS,
        "-eAWS_EC2_METADATA_DISABLED",
    ]
    result = crenel("run", *bubblewrap, *flags, "--", sys.executable, "-c", code)
    assert result.stdout.startswith("1 eu-west-1 "), result.stderr
    assert signers(site) == ["OWNKEY"] and SECRET not in result.stdout
    assert not files_holding(crenel_home, SECRET, TOKEN)


def test_a_projects_own_keys_are_not_passed_over_for_the_users(workspace, monkeypatch):
    (file := workspace / "keys").write_text(f"[default]\n{STATIC.replace('OWN', 'PROJECT')}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    with pytest.raises(CrenelError, match="AWS_SHARED_CREDENTIALS_FILE"):
        unlocked("a.test", [workspace])
