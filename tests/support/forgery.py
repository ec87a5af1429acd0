"""Random changes to runs and bundles. Each one alters what the record says."""

import shutil

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from crenel.engine.record.chain import format
from crenel.engine.record.schema import DATABASE
from support.audit import cut_back, rewrite, sql

TABLES = {
    "run": format.ChainHeader,
    "entries": format.ChainEntry,
    "attestations": format.Attestation,
}
KEYS = {"entries": "seq", "attestations": "number"}


def another(random, value):
    """A value that is near `value`, or of another type."""
    if isinstance(value, int):
        near = [value + 1, value - 1, -value - 1, 2**62, value + 0.5, "x"]
    else:
        text, at = value or "", random.randrange(len(value or " "))
        near = [text + " ", text.upper(), text[:-1], f"{text[:at]}0{text[at + 1 :]}", f"\n{text}"]
    return random.choice([other for other in [*near, None] if other != value])


def disturb(random, items):
    """Drops, repeats or reorders items, or cuts the tail. Never leaves the list as it was."""
    changed = list(items)
    while changed == items:
        first, second = random.randrange(len(items)), random.randrange(len(items))
        match random.randrange(4):
            case 0:
                del changed[first]
            case 1:
                changed.insert(second, items[first])
            case 2:
                changed[first], changed[second] = changed[second], changed[first]
            case 3:
                del changed[first:]
    return changed


def filled(folder, names):
    """Leaves out the files that have nothing to change, such as a conversation that never began."""
    return [name for name in names if (folder / name).stat().st_size]


def change_byte(random, folder, _other):
    path = folder / random.choice(filled(folder, format.FILES))
    content = bytearray(path.read_bytes())
    content[random.randrange(len(content))] ^= random.randrange(1, 256)
    path.write_bytes(content)


def disturb_lines(random, folder, _other):
    path = folder / random.choice(filled(folder, format.FILES))
    path.write_bytes(b"".join(disturb(random, path.read_bytes().splitlines(keepends=True))))


def append_bytes(random, folder, _other):
    with (folder / random.choice(format.FILES)).open("ab") as file:
        file.write(random.choice([b"\n", b" ", b"{}\n", b"\0"]))


def cut_file(random, folder, _other):
    path = folder / random.choice(filled(folder, [*format.FILES, DATABASE]))
    content = path.read_bytes()
    path.write_bytes(content[: random.randrange(len(content.rstrip(b"\0")))])


def delete_file(random, folder, _other):
    (folder / random.choice([*format.FILES, DATABASE])).unlink()


def swap_in_files(random, folder, other):
    names = filled(folder, [*format.FILES, DATABASE])
    for name in random.sample(names, random.choice([1, 2, len(names)])):
        shutil.copy(other / name, folder / name)


def change_cell(random, folder, _other):
    table = random.choice(list(TABLES))
    column = random.choice([name for name in TABLES[table]._fields if name != KEYS.get(table)])
    row, value = random.choice(sql(folder, f"SELECT rowid, {column} FROM {table}"))
    new = random.choice([another(random, value), another(random, value), str(value).encode()])
    sql(folder, f"UPDATE {table} SET {column} = ? WHERE rowid = ?", new, row)


def disturb_rows(random, folder, _other):
    """The rows are numbered afresh, so that no gap shows."""
    table = random.choice(list(KEYS))
    rows = disturb(random, sql(folder, f"SELECT * FROM {table}"))
    sql(folder, f"DELETE FROM {table}")
    for number, (_, *rest) in enumerate(rows, 1):
        sql(folder, f"INSERT INTO {table} VALUES (?{', ?' * len(rest)})", number, *rest)


def drop_row(random, folder, _other):
    table = random.choice(list(TABLES))
    (row,) = random.choice(sql(folder, f"SELECT rowid FROM {table}"))
    sql(folder, f"DELETE FROM {table} WHERE rowid = ?", row)


def add_row(random, folder, other):
    table = random.choice(list(TABLES))
    row = list(random.choice(sql(random.choice([folder, other]), f"SELECT * FROM {table}")))
    if table in KEYS:
        row[0] = random.choice([None, 0, -1, 10**6, 2**63 - 1, -(2**63)])
    sql(folder, f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)


def change_and_rehash(random, folder, _other):
    """Repairs every hash after the change, as a forger who has the specification would."""
    [header] = map(format.ChainHeader._make, sql(folder, "SELECT * FROM run"))
    entries = [format.ChainEntry(*row) for row in sql(folder, "SELECT * FROM entries")]
    at = random.randrange(len(entries))
    entries[at] = entries[at]._replace(summary="nothing happened")
    head = format.origin(header.id, header.public_key, format.VERSION)
    for entry in entries:
        head = format.entry_hash(head, entry, format.digest(header.salt, entry.summary.encode()))
        update = "UPDATE entries SET summary = ?, hash = ? WHERE seq = ?"
        sql(folder, update, entry.summary, head, entry.seq)


def drop_seal(_random, folder, _other):
    sql(folder, "DELETE FROM attestations WHERE kind = 'seal'")


def cut_to_checkpoint(random, folder, _other):
    checkpoints = sql(folder, "SELECT number FROM attestations WHERE kind = 'checkpoint'")
    cut_back(folder, *random.choice(checkpoints))
    if random.random() < 0.5:
        last = "(SELECT max(number) FROM attestations)"
        sql(folder, f"UPDATE attestations SET kind = 'seal' WHERE number = {last}")


def rewrite_under_another_key(random, folder, other):
    [(public_key,)] = sql(folder, "SELECT public_key FROM run")
    disturb_lines(random, folder, other)
    rewrite(folder, Ed25519PrivateKey.from_private_bytes(random.randbytes(32)))
    if random.random() < 0.5:
        sql(folder, "UPDATE run SET public_key = ?", public_key)


RUN_CHANGES = (
    *(change_byte, disturb_lines, append_bytes, cut_file, delete_file, swap_in_files),
    *(change_cell, disturb_rows, drop_row, add_row, change_and_rehash),
    *(drop_seal, cut_to_checkpoint, rewrite_under_another_key),
)


def _some_object(random, bundle):
    lists = [[bundle["crenel_audit"]], bundle["attestations"], bundle["entries"]]
    return random.choice(random.choices(lists, [1, 1, 3])[0])


def change_field(random, bundle, _other):
    target = _some_object(random, bundle)
    name = random.choice([name for name in target if name != "rekor"])
    target[name] = random.choice([another(random, target[name])] * 3 + [[target[name]], True])
    return orjson.dumps(bundle)


def drop_or_add_field(random, bundle, _other):
    target = random.choice([bundle, *[_some_object(random, bundle)] * 4])
    if random.random() < 0.5:
        del target[random.choice(list(target))]
    else:
        names = ["note", "data", "summary", "summary_digest"]
        target[random.choice([name for name in names if name not in target])] = "all is well"
    return orjson.dumps(bundle)


def disturb_items(random, bundle, _other):
    name = random.choice(list(KEYS))
    bundle[name] = disturb(random, bundle[name])
    if random.random() < 0.5:
        bundle[name] = [item | {KEYS[name]: at} for at, item in enumerate(bundle[name], 1)]
    return orjson.dumps(bundle)


def cut_bundle_to_checkpoint(random, bundle, _other):
    del bundle["attestations"][random.randrange(1, len(bundle["attestations"])) :]
    del bundle["entries"][bundle["attestations"][-1]["seq"] :]
    return orjson.dumps(bundle)


def swap_in_member(random, bundle, other):
    name = random.choice(list(bundle))
    return orjson.dumps(bundle | {name: other[name]})


def change_bundle_byte(random, bundle, _other):
    """Changing the lowest bit never gives another spelling of the same JSON."""
    content = bytearray(orjson.dumps(bundle))
    content[random.randrange(len(content))] ^= 1
    return content


def cut_or_extend_bundle(random, bundle, other):
    content = orjson.dumps(bundle)
    twice = b'%b,"entries":%b}' % (content[:-1], orjson.dumps(other["entries"]))
    return random.choice([content[: random.randrange(len(content))], content * 2, twice])


BUNDLE_CHANGES = (
    *(change_field, drop_or_add_field, disturb_items, cut_bundle_to_checkpoint),
    *(swap_in_member, change_bundle_byte, cut_or_extend_bundle),
)
