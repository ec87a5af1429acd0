"""Finds passwords given by short flags, such as `mysql -p`, in the programs that take them."""

from collections.abc import Iterator, Sequence

from .value_looks import Look, compiled, is_random, look_of

# Each matches from a space up to the password, across at most two words.
_MYSQL, _MONGO, _CACHE = rb" -p(?=\S)", rb" -p (?!-)", rb" (?:-a|--pass) (?!-)"
_SHORT = rb" -p(?: (?!-)|(?=\S))"
_FLAGS = {
    **dict.fromkeys(b"mysql mysqldump mysqladmin mariadb mariadb-dump".split(), _MYSQL),
    **dict.fromkeys(b"mongo mongosh mongodump mongorestore".split(), _MONGO),
    **dict.fromkeys((b"redis-cli", b"valkey-cli"), _CACHE),
    b"curl": rb" (?:-[A-Za-z]{0,8}[uU] ?|--(?:proxy-)?user[ =])",
    **dict.fromkeys((b"sqlcmd", b"mosquitto_pub", b"mosquitto_sub"), rb" -P (?!-)"),
    **dict.fromkeys((b"ldapsearch", b"ldapadd", b"ldapmodify"), rb" -w (?!-)"),
    b"sshpass": _SHORT,
}
# These programs take `-p PASSWORD` only after the word `login`.
_LOGINS = (b"docker", b"podman", b"nerdctl", b"skopeo", b"helm", b"az", b"oc")
_RUNNERS = rb"sudo|env|exec|time|timeout|nohup|xargs|ssh"

# Of a command in text, only this much is read, on either side of the program's name.
_BEFORE, _AFTER = 120, 2000
# What stands before a program's name: a line's or a command's start, a prompt, or a runner.
_START = (
    rb"(?:(?:\A|[\n;|&(`'\"$+>#]|\\n|\b(?:then|do|RUN|--) |\b(?:%b)\b[^\n;|&]*(?<!--name) )"
    rb"(?: *\w+=\S* )* *(?:\S*/s?bin/)?)\Z" % _RUNNERS
)
_WORD = rb"(?:[ \t]|\\\n)*+((?:[^\s;|&'\"\\]++|\\[^n\n]|'[^'\n]*'|\"(?:[^\"\\\n]|\\.)*\")++)"
# A variable, or the ports that a container of the same name publishes.
_NO_PASSWORD = rb"\$|[\d.]+:\d"

CLUES = [*(name + b" " for name in _FLAGS), *(name + b" login " for name in _LOGINS), b"helm reg"]

_LOGIN = rb"(?<!\w)(?:-u |--user[ =])(?:\\?['\"])?([^\s'\"\\:]{0,200}+:[^\s'\"\\]*+)"


def login_start(login: bytes) -> int | None:
    """Returns where the secret begins in `USER:PASSWORD`. Some services take a key as the user."""
    user, colon, password = login.partition(b":")
    if colon and len(password) < 2 and is_random(user):
        return 0
    # `docker run` takes a user and a group in the same way.
    is_user = compiled(rb"(?:(?!\d+\Z)[\w$][\w.@/{}+-]*)?").fullmatch(user) and user != password
    return len(user) + 1 if is_user and look_of(password, True) > Look.NOTHING else None


def find_login(data: bytes, at: int, found: list[tuple[int, int]]) -> int:
    """Finds the secret after `-u` or `--user`, of any program. It is a `secret_patterns.Finder`."""
    if not (match := compiled(_LOGIN).match(data, at)):
        return at
    if (start := login_start(match[1])) is not None:
        found.append((match.start(1) + start, match.end()))
    return match.end()


def in_arguments(words: Sequence[bytes]) -> dict[int, int]:
    """Maps the index of each word that holds a password to the password's offset in it."""
    names = [word.rpartition(b"/")[2] for word in words[:1]]
    if names and compiled(_RUNNERS + rb"|docker|podman|kubectl").fullmatch(names[0]):
        names += (word.rpartition(b"bin/")[2] for word in words[1:_BEFORE])
    return {
        first + index: offset
        for first, name in enumerate(names)
        if name in _FLAGS or name in _LOGINS
        for index, offset in _passwords(name, words[first:])
    }


def in_text(data: bytes, at: int, found: list[tuple[int, int]]) -> int:
    """Finds passwords in the command at a clue in `CLUES`. It is a `secret_patterns.Finder`."""
    before = b"?" * (at > _BEFORE) + data[max(0, at - _BEFORE) : at]
    if not compiled(_START).search(before.rpartition(b"\n")[2]):
        return at
    spans: list[tuple[int, int]] = []
    end = at
    while word := compiled(_WORD).match(data, end, at + _AFTER):
        spans.append(word.span(1))
        end = word.end()
    words = [data[start:stop] for start, stop in spans]
    for index, offset in in_arguments([word.lstrip(b"'\"") for word in words]).items():
        value = words[index].lstrip(b"'\"")[offset:].lstrip(b"'\"")
        start = spans[index][1] - len(value)
        found.append((start, start + len(value.rstrip(b"'\""))))
    return end


def _passwords(program: bytes, words: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    if program in _LOGINS and b"login" not in words[1:3]:
        return
    flag = compiled(_FLAGS.get(program, _SHORT))
    for index, word in enumerate(words[1:], 1):
        if program == b"sshpass" and not word.startswith(b"-"):
            return  # The rest is ssh's.
        if match := word.startswith(b"-") and flag.match(
            b" " + b" ".join(words[index : index + 2])
        ):
            offset = match.end() - 1
            if offset > len(word):
                index, offset = index + 1, offset - len(word) - 1
            if program == b"curl":
                login = words[index][offset:]
                quotes = len(login) - len(login := login.lstrip(b"'\""))
                if (start := login_start(login.rstrip(b"'\""))) is not None:
                    yield index, offset + quotes + start
            elif not compiled(_NO_PASSWORD).match(words[index][offset:].lstrip(b'"')):
                yield index, offset
