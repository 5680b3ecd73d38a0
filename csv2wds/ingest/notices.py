"""Notices: warnings that tell the user what was decided about their files."""

import logging
from dataclasses import dataclass, field

from csv2wds.errors import counted

log = logging.getLogger("csv2wds")


@dataclass
class Notices:
    """Collects notices about files. Each topic keeps the message for its first file, and counts the other files."""

    _topics: dict[str, tuple[str, set[str]]] = field(default_factory=dict)

    def add(self, topic: str, file: str, message: str) -> None:
        self._topics.setdefault(topic, (message, set()))[1].add(file)

    def update(self, other: "Notices") -> None:
        for topic, (message, files) in other._topics.items():
            self._topics.setdefault(topic, (message, set()))[1].update(files)

    def messages(self) -> dict[str, str]:
        messages = {}
        for topic, (message, files) in self._topics.items():
            more = len(files) - 1
            messages[topic] = message + f" The same applies to {counted(more, 'more file')}." * (more > 0)
        return messages
