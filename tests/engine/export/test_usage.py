import subprocess
import sys

import pytest

from crenel.engine.util import urls
from support import records

# No test here gets as far as a connection.
URL = "postgresql://me:hunter2@%2Fno-such-folder/audit"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export", "--har FILE, --otlp URL or --postgres URL"),
        ("export --postgres", "set export.postgres"),
        (f"export {URL}", "a URL goes after"),
        (f"audit {URL}", "a URL goes after"),
        ("export --postgres postgresql://me:p@hunter2@a.test/audit", "as %40"),
        ("export --postgres postgresql://me:hunter2/x@a.test/audit", "as %40"),
        ("export --postgres postgresql://me:hunter2/audit", "give a URL like"),
        ("export --postgres mysql://me:hunter2@a.test/audit", "give a URL like"),
        ("export --postgres password=hunter2", "give a URL like"),
        (f"export --postgres {URL.replace('hunter2', 'hunter2%zz')}", "percent-encoded"),
        (f"export --postgres {URL.replace('hunter2', 'hunter2%ff')}", "not valid"),
        (f"export --postgres {URL}?password=hunter2&colour=red", "colour"),
        ("export --otlp me:hunter2@a.test:4318", "give a collector's URL"),
        ("export --otlp http://a.test/?key=hunter2", "with no query"),
        ("export abc --all", "give one of"),
        ("export --all --har a.har", "holds one run"),
        ("export --har no/such/a.har", "there is no folder"),
        ("export --keep-days 3", "goes with --postgres alone"),
        (f"export --postgres {URL} --keep-days 0", "from 1 to 36500"),
        (f"audit --list --postgres {URL}", "Run it apart from --list"),
        ("audit search --machine ci", "goes with --postgres"),
    ],
)
def test_bad_usage_is_explained_without_the_password(in_process, arguments, message):
    records.sample_run()
    result = in_process(*arguments.split())
    assert result.returncode == 2
    assert message in result.stderr
    assert "hunter2" not in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "line", ["postgres: postgresql://me:hunter2@x@a.test/d", "postgres: 'postgres://me:hunter2@a"]
)
def test_a_bad_line_of_configuration_is_not_repeated(crenel, crenel_home, line):
    crenel_home.mkdir()
    (crenel_home / "config.yaml").write_text(f"export:\n  {line}\n")
    result = crenel("status")
    assert "config.yaml:" in result.stderr and "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (f"export --postgres {URL}", "postgres"),
        (f"export --postgres {URL} --keep-days 9", "postgres"),
        (f"audit --postgres {URL}", "postgres"),
        (f"audit search --postgres {URL}", "postgres"),
        ("export --otlp http://a.test", "otlp"),
    ],
)
def test_a_missing_extra_names_its_install_command(arguments, extra):
    records.sample_run()
    code = "import sys; sys.modules.update(psycopg=None, opentelemetry=None); import crenel.app.cli"
    command = [sys.executable, "-I", "-c", f"{code}; crenel.app.cli.main()", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.endswith(f"install --force '.[{extra}]'\n")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (
            "postgres://me:a%40b@[::1]:5432,b.test/d?sslmode=require",
            "postgres://[::1]:5432,b.test/d",
        ),
        ("postgresql:///audit?host=/run/postgresql&password=x", "postgresql:///audit"),
        ("postgresql://me@a.test", "postgresql://a.test"),
    ],
)
def test_urls_are_shown_without_login_or_query(url, shown):
    assert urls.shown(urls.postgres_url(url)) == shown
