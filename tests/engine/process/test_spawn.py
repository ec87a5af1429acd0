"""Work in a child, and the keys that a run gets from one."""

import subprocess
import sys

from cryptography import x509

from crenel.engine.proxy.ca import CertificateAuthority
from crenel.engine.record.chain.signing_key import signing_key
from crenel.engine.supervisor.keys import make_keys


def result_of(work):
    """In a process of its own, since the tests' may have threads."""
    code = f"""
import os
from crenel.engine.process.spawn import compute
held = os.open(".", os.O_RDONLY)
parent = os.getpid()
print(compute(lambda: {work})())"""
    return subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, text=True)


def test_a_child_does_the_work():
    assert result_of("os.getpid() != parent").stdout == "True\n"


def test_a_child_holds_none_of_its_parents_descriptors():
    same = "[os.path.samestat(os.fstat(fd), os.stat(os.devnull)) for fd in (0, 1, 2, held)]"
    assert result_of(same).stdout == "[True, True, True, True]\n"


def test_a_result_may_be_larger_than_a_pipe():
    assert result_of("os.getpid() != parent and 'a' * 1_000_000").stdout.count("a") == 1_000_000


def test_the_work_of_a_child_that_died_is_done_again():
    assert result_of("os.getpid() == parent or os.kill(os.getpid(), 9)").stdout == "True\n"


def test_a_failure_is_raised_where_the_result_is_wanted():
    assert result_of("1 / 0").stderr.count("ZeroDivisionError") == 1


def test_keys_as_data_sign_and_issue_as_the_real_ones():
    keys = make_keys("0" * 32, None)
    authority = CertificateAuthority(keys.authority_name, keys.authority_secret)
    leaf = x509.load_pem_x509_certificate(authority.issue("a.test"))
    leaf.verify_directly_issued_by(x509.load_pem_x509_certificate(keys.authority_pem))
    assert keys.signing_secret == signing_key().private_bytes_raw()
