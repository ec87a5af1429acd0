"""Turns one Compose service into the keys of a zone."""

import os
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ..util.errors import CrenelError
from ..util.text import first_few
from .host_names import ZoneHosts
from .known_images import KnownImage
from .project_files import ProjectFiles
from .sandbox_keys import SandboxKeys
from .service import ServiceVolume
from .tree import KeyTree
from .withheld import ZONE_PASSWORD

_PORT_FLAG = re.compile(r"(?:(?<!\S)-[pP] ?|(?<![\w-])(?:--)?port[= ])([0-9]{1,5})\b")
_PORT_VARIABLES = re.compile(r"PGPORT|M[YS]SQL_TCP_PORT|[A-Z]+_PORT_NUMBER|ZOOKEEPER_CLIENT_PORT")
_WRITTEN_FOLDER = re.compile(r"(?i)(?<![a-z])(?:\w*data|logs?|storage|cache|tmp|var/lib)(?![a-z])")


def zone_variables(service: KeyTree, image: KnownImage) -> dict[str, str]:
    """Returns the service's variables. Of a file that others share, it takes only its image's."""
    in_files: dict[str, str] = service.get("file_variables", {})
    own = {name: value for name, value in in_files.items() if name.startswith(image.prefixes)}
    return own | service.get("environment", {})


def give_passwords(name: str, service: KeyTree, image: KnownImage, files: ProjectFiles) -> None:
    """Puts a password of no worth in the place of each withheld one that the zone has."""
    given = " ".join(zone_variables(service, image))
    if image.password and "build" not in service and not re.search("PASSWORD|AUTH_METHOD", given):
        missing = {image.password: files.withheld.mark(image.password)}
        service["environment"] = service.get("environment", {}) | missing
    words = [*service.get("entrypoint", ()), *service.get("command", ())]
    values = [*zone_variables(service, image).items(), *zip(["", *words], words, strict=False)]
    if sum(files.withheld.give_password(*each) for each in values):
        files.note(name, f"its password is {ZONE_PASSWORD}, for main too. Yours is not copied")


class ZoneKeys(SandboxKeys):
    def __init__(self, name: str, service: KeyTree, image: KnownImage, files: ProjectFiles) -> None:
        super().__init__(name, files)
        self._service = service
        self._image = image

    def add_program(self, hosts: ZoneHosts) -> None:
        """Adds what the zone runs. Raises CrenelError if it could not run without a part."""
        service = self._service
        if "build" not in service:
            if problem := self.problem("image", service.get("image", "")):
                raise CrenelError(f"its image is left out: {problem}")
            self.add("image", service["image"])
        for key in ("entrypoint", "command"):
            filled = map(self._files.withheld.filled, service.get(key, ()))
            words = [hosts.rewritten("", word, {}) for word in filled]
            for problem in filter(None, (self.problem(key, word) for word in words)):
                raise CrenelError(f"its {key} is left out: {problem}")
            if words or (key == "entrypoint" and key in service):
                self.keys[key] = words
        for key, own in (("user", "user"), ("workdir", "working_dir")):
            if service.get(own):
                self.add(key, service[own] if key == "user" else os.path.join("/", service[own]))

    def add_ports(self, named: Collection[int]) -> None:
        """Lists the ports at which it answers. Other services' variables have `named` some."""
        declared: list[int] = []
        for port in (*self._service.get("ports", ()), *self._service.get("expose", ())):
            declared += (inner for _, inner in port.pairs())
            if not port.pairs():
                self.note(f"{port.inner}/{port.protocol} is left out: it is not a few TCP ports")
        usual = self._moved_ports() or self._image.ports
        is_configured = any(".c" in Path(at).suffix for at in self._service.get("volumes", ()))
        if not self._image.has_one_port:
            # The zone is ready only once each answers, so a port that is known to be used is safer.
            ports = [*usual, *named] if named else [*usual, *declared]
        else:
            ports = declared if is_configured and declared else usual
        if self._image.ports == (5672,) and "management" not in self._service.get("image", ""):
            ports = [port for port in ports if port != 15672]  # RabbitMQ has it only in that tag.
        for port in ports:
            self.add("listen", str(port))
        if unused := [str(port) for port in sorted({*declared} - {*ports})]:
            self.note(f"not in listen, since nothing is known to use it: {first_few(unused)}")
        if not ports:
            self.note("no port is known, so nothing can reach it. Give it `listen`")

    def _moved_ports(self) -> list[int]:
        """Returns the port that a known image is told to use in place of its own."""
        if len(self._image.ports) != 1:
            return []
        variables = zone_variables(self._service, self._image)
        texts = [value for name, value in variables.items() if _PORT_VARIABLES.fullmatch(name)]
        texts += _PORT_FLAG.findall(" ".join(self._service.get("command", ())))
        return [int(text) for text in texts if re.fullmatch("[0-9]{1,5}", text)][-1:]

    def add_volumes(self) -> None:
        """Keeps what the service stores as `data`, and shows it the project's files read-only."""
        volumes: dict[str, ServiceVolume] = self._service.get("volumes", {})
        for target, (source, read_only) in sorted(volumes.items()):
            target = os.path.normpath(target)
            if not isinstance(source, Path):
                if source:
                    self._add_data(target)
            elif not read_only and self._is_data(source, target):
                self._add_data(target)
                self.note(f"{target} is the zone's own data, and starts empty")
            elif not self._files.has(source):
                self.note(f"the mount at {target} is left out: it is not a file of the project")
            elif not os.path.exists(source):
                self.note(
                    f"the mount at {target} is left out: {self._files.name(source)} is missing"
                )
            else:
                self.add("mounts", f"./{self._files.name(source)}:{target}:ro")
                if not read_only and source.is_dir() and "initdb" not in target:
                    self.note(f"{target} is read-only")

    def _is_data(self, source: Path, target: str) -> bool:
        if self._files.has_file(source) or "initdb" in target or target.startswith("/etc/"):
            return False
        is_known = any(map(PurePosixPath(target).is_relative_to, self._image.data))
        return is_known or (not Path(target).suffix and bool(_WRITTEN_FOLDER.search(target)))

    def _add_data(self, target: str) -> None:
        if not any(map(PurePosixPath(target).is_relative_to, self.keys.get("data", ()))):
            self.add("data", target)
