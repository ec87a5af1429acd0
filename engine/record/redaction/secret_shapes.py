"""Lists the prefixes by which providers mark their tokens, and finds tokens by them.

The prefixes and lengths are facts taken from the rules of gitleaks (`config/gitleaks.toml`, MIT
licence), with a few that it lacks. To add a provider, add a row.
"""

from functools import partial

from .value_looks import compiled, end_of, is_random

_PLAIN, _DOTTED, _BASE64 = rb"[\w-]*+", rb"(?:\.?[\w-]++)*+", rb"[\w+/=-]*+"

# For each provider: its prefixes, the fewest characters that follow one, and which those are.
PROVIDERS = {
    "1Password": (b"ops_eyJ", 100, _BASE64),
    "age": (b"AGE-SECRET-KEY-", 20, _PLAIN),
    "Alibaba Cloud": (b"LTAI", 20, _PLAIN),
    "Anthropic, OpenAI and others": (b"sk-", 20, _PLAIN),
    "Artifactory": (b"AKCp cmVmd", 59, _PLAIN),
    "Atlassian": (b"ATATT3", 100, _BASE64),
    "AWS Bedrock": (b"ABSK bedrock-api-key-", 100, _BASE64),
    "Brevo": (b"xkeysib-", 64, _PLAIN),
    "Clojars": (b"CLOJARS_", 60, _PLAIN),
    "Databricks": (b"dapi", 32, _PLAIN),
    "DigitalOcean": (b"dop_v1_ doo_v1_ dor_v1_", 30, _PLAIN),
    "Docker Hub": (b"dckr_pat_", 20, _PLAIN),
    "Doppler": (b"dp.pt.", 40, _PLAIN),
    "Dynatrace": (b"dt0c01.", 80, _DOTTED),
    "Fly.io": (b"fo1_ fm1a_ fm1r_ fm2_", 43, _BASE64),
    "GitHub": (b"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", 20, _PLAIN),
    "GitLab": (b"glpat- gldt- glrt- glcbt- glptt- gloas- glsoat- glagent- GR1348941", 20, _DOTTED),
    "Google": (b"AIza GOCSPX- ya29.", 25, _DOTTED),
    "Grafana": (b"glc_ glsa_ eyJrIjoi", 32, _BASE64),
    "Groq": (b"gsk_", 30, _PLAIN),
    "Heroku": (b"HRKU-", 36, _PLAIN),
    "Hugging Face": (b"hf_ api_org_", 30, _PLAIN),
    "Linear": (b"lin_api_", 40, _PLAIN),
    "New Relic": (b"NRAK- NRII-", 27, _PLAIN),
    "Notion": (b"ntn_", 40, _PLAIN),
    "npm": (b"npm_", 30, _PLAIN),
    "OpenShift": (b"sha256~", 43, _PLAIN),
    "Perplexity": (b"pplx-", 48, _PLAIN),
    "PlanetScale": (b"pscale_tkn_ pscale_oauth_ pscale_pw_", 32, _DOTTED),
    "Postman": (b"PMAK-", 59, _PLAIN),
    "Prefect": (b"pnu_", 36, _PLAIN),
    "Pulumi": (b"pul-", 40, _PLAIN),
    "PyPI": (b"pypi-Ag", 30, _PLAIN),
    "RubyGems": (b"rubygems_", 48, _PLAIN),
    "SendGrid": (b"SG.", 66, _DOTTED),
    "Sentry": (b"sntrys_ sntryu_", 64, _BASE64),
    "Shopify": (b"shpat_ shpca_ shppa_ shpss_", 32, _PLAIN),
    "Slack": (b"xoxa- xoxb- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-", 12, _PLAIN),
    "SonarQube": (b"squ_ sqp_ sqa_", 40, _PLAIN),
    "Sourcegraph": (b"sgp_", 40, _PLAIN),
    "Square": (b"sq0atp-", 22, _PLAIN),
    "Stripe": (b"sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_ whsec_", 16, _PLAIN),
    "Vault": (b"hvs. hvb.", 24, _PLAIN),
    "xAI": (b"xai-", 30, _PLAIN),
}

WORD_START = rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[\[\d][mK])|(?<=%[\dA-F]{2}))"
"""The start of a word, which may follow a written-out line end, a colour or a `%20`."""
# Only these count within a word too.
_DISTINCT = (b"gh", b"gl", b"xox", b"sk_", b"rk_", b"AIza")
# More than any provider's fewest characters.
_SAMPLE_SIZE = 120


def _find(
    prefix: bytes,
    fewest: int,
    characters: bytes,
    data: bytes,
    at: int,
    found: list[tuple[int, int]],
) -> int:
    if not data.startswith(prefix, at):
        return at
    if not (prefix.startswith(_DISTINCT) or compiled(WORD_START).match(data, at)):
        return at
    begin = at + len(prefix)
    sample = data[begin : end_of(characters, data, begin, begin + _SAMPLE_SIZE)]
    if len(sample) < fewest or not (compiled(rb"[^\W_]{20}").search(sample) or is_random(sample)):
        return at
    found.append((at, end := end_of(characters, data, begin, len(data))))
    return end


FINDERS = {
    prefix.lower(): partial(_find, prefix, fewest, characters)
    for prefixes, fewest, characters in PROVIDERS.values()
    for prefix in prefixes.split()
}
"""A `secret_patterns.Finder` for each prefix, in lower case."""
