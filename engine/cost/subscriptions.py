"""Tells a call that a subscription covers from one that is billed by the token."""

from collections.abc import Mapping

# A ChatGPT login, Copilot, and Gemini CLI's login with Google.
_HOSTS = (".chatgpt.com", ".githubcopilot.com", ".cloudcode-pa.googleapis.com")


def is_subscription(host: str, headers: Mapping[str, str]) -> bool:
    """Judges by the host, or by the headers with which agents mark a login at any host."""
    given = {name.lower(): value for name, value in headers.items()}
    return (
        f".{host}".endswith(_HOSTS)
        or given.get("authorization", "").startswith("Bearer sk-ant-oat")
        or ("oauth-" in given.get("anthropic-beta", "") and "x-api-key" not in given)
        or "chatgpt-account-id" in given
        or "copilot-integration-id" in given
    )
