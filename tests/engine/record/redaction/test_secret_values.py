"""Which values of variables count as secrets. Every value here is made up."""

import pytest

from crenel.engine.record.redaction.secret_values import secrets_in

RANDOM = "Zq7vLm2Rt9Xw4Kp8Nc3Hd6Jf"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, RANDOM, RANDOM) for name in ("API_KEY_PROD", "apiKey", "GH_TOKEN_ADA", "MAP_KEY")),
        ("DB_PASSWORD_STAGING", "hunter2hunter2", "hunter2hunter2"),
        ("PGPASSWORD", "Summer2024!", "Summer2024!"),
        ("SMTP_PASS", "qzkvhwptbnrxmjcd", "qzkvhwptbnrxmjcd"),
        ("SECRET_KEY", "{k5$(^x)a9*w-2m@q_7", "{k5$(^x)a9*w-2m@q_7"),
        ("AUTHORIZATION", f"Bearer {RANDOM}", RANDOM),
        ("BROKER", "redis://:Zq8vLm29x@localhost", "Zq8vLm29x"),
        ("DB", "Server=db;User Id=sa;Password=Zq8vLm29x!;", "Zq8vLm29x!"),
        ("BILLING", f"sk_live_{RANDOM}", f"sk_live_{RANDOM}"),
    ],
)
def test_secrets(name, value, secret):
    assert secrets_in(name, value) == [secret]


ORDINARY = f"""
PORT=3000
BUILD={RANDOM}
API_KEY=Zq7vLm2
DB_PASSWORD=postgres
DB_PASSWORD=Password123!
DB_PASSWORD=sunshine
MEILI_MASTER_KEY=masterKey
EOS_TOKEN=<|endoftext|>
USDC_TOKEN=0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48
JWT_SECRET=development
JWT_SECRET=supersecretkey
JWT_SECRET=changeme
API_KEY=sk-your-key-here
API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxx
API_KEY=sk_test_...
API_KEY=<paste it>
API_KEY=${{OTHER_KEY_2}}
API_KEY=$(pass show acme/2)
API_KEY=op://vault/item2/field
API_KEY=sk-crenel_placeholder_openai_0a1b2c3d4e5f60718293
DATABASE_URL=mysql://app:!ChangeMe!@127.0.0.1:3306/app?serverVersion=8
DATABASE_URL=postgres://postgres:postgres@localhost/app
AUTH_URL=https://login.a.test/oauth2/v1
AUTH_CLIENT_ID={RANDOM}
NEXT_PUBLIC_API_KEY={RANDOM}
STRIPE_KEY=pk_live_{RANDOM}
SENTRY_DSN=https://0a1b2c3d4e5f60718293a4b5c6d7e8f9@o1.a.test/2
GOOGLE_APPLICATION_CREDENTIALS=config/acme-4f9c2d7e1b3a.json
PRIVATE_KEY=~/.ssh/id_ed25519
CACHE_KEY=v2-node20-linux
PASSWORD_HASHER=argon2id
ACCESS_TOKEN_LIFETIME=3600000ms
TOKEN=10.20.30.40:8080
TOKEN=collector.acme.test
"""


def test_ordinary_values():
    assert [line for line in ORDINARY.split("\n") if secrets_in(*line.partition("=")[::2])] == []
