"""Asks the host's DNS servers for records. Only the name and the type leave, never the datagram."""

from dns import asyncbackend, exception, message, rcode, resolver
from dns.asyncresolver import Resolver

from .dns import RecordQuery

# Under the five seconds after which most clients ask again.
TIMEOUT = 4
# A reply is never truncated, since not every sandbox can ask again over TCP.
LONGEST_REPLY = 4096


async def look_up(asked: RecordQuery, empty_reply: bytes) -> bytes:
    """Returns `empty_reply` with the real answer filled in. Raises `OSError` if there is none."""
    try:
        reply = message.from_wire(empty_reply)
        try:
            # A new resolver reads the host's settings again, which a VPN may have changed.
            found = await Resolver().resolve(
                f"{asked.name}.",
                asked.record_type,
                raise_on_no_answer=False,
                lifetime=TIMEOUT,
                backend=asyncbackend.get_backend("asyncio"),
            )
            reply.answer = found.response.answer
        except resolver.NXDOMAIN:
            reply.set_rcode(rcode.NXDOMAIN)
        return reply.to_wire(max_size=LONGEST_REPLY)
    except exception.TooBig:
        raise OSError(f"the records take over {LONGEST_REPLY} bytes") from None
    except exception.Timeout:
        raise OSError(f"the host's DNS servers were silent for {TIMEOUT} s") from None
    except resolver.NoNameservers:
        raise OSError("the host's DNS servers failed or refused it") from None
    except exception.DNSException as error:
        raise OSError(f"the look-up failed: {error}") from None
