"""Overwrites secrets with as many asterisks, so that lengths and framing stay right."""

from collections.abc import Iterable

from ...record.redaction.redactor import forms_of


class Masks:
    """Finds secrets in every form that the redactor knows: as is, escaped, or within base64."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = {form for secret in secrets for form in forms_of(secret)}

    def add(self, secret: str) -> None:
        self._forms |= forms_of(secret)

    def apply(self, data: bytes) -> bytes:
        """Returns `data` masked, or the same object if it holds no secret. It makes a pass for each
        form, which on packed or base64 data is several times faster than one Aho-Corasick pass."""
        if not (found := [form for form in self._forms if form in data]):
            return data
        masked = bytearray(data)
        for form in found:
            at = data.find(form)
            while at >= 0:
                masked[at : at + len(form)] = b"*" * len(form)
                at = data.find(form, at + 1)
        return bytes(masked)

    def settled(self, data: bytes) -> int:
        """Returns where the longest suffix of `data` starts that could grow into a secret."""
        settled = len(data)
        for form in self._forms:
            at = data.find(form[0], max(0, len(data) - len(form) + 1), settled)
            while at >= 0 and not form.startswith(data[at:]):
                at = data.find(form[0], at + 1, settled)
            settled = settled if at < 0 else at
        return settled


class Masker:
    """Masks bytes that come in any chunks. It holds back only an end that could begin a secret."""

    def __init__(self, masks: Masks) -> None:
        self._masks = masks
        self._held = b""
        self._held_masked = b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        masked = self._masks.apply(data)
        if self._held_masked != self._held:  # A secret that was passed reached into the held end.
            pairs = zip(self._held_masked, masked, strict=False)
            start = bytes(old if old == ord("*") else new for old, new in pairs)
            masked = start + masked[len(start) :]
        settled = self._masks.settled(data)
        self._held, self._held_masked = data[settled:], masked[settled:]
        return masked[:settled]

    def end(self) -> bytes:
        rest, self._held, self._held_masked = self._held_masked, b"", b""
        return rest
