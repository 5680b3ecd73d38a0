"""The `storage_options` argument, checked once when a store is opened."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from csv2wds.errors import UsageError, format_names, one_of, true_or_false
from csv2wds.storage.urls import SCHEMES

# The options are named as in s3fs, and so in pandas. boto3's names are accepted too.
_ALIASES = {
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
    "profile_name": "profile",
    "region_name": "region",
}


def options_for(scheme: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the options for one kind of store: those at the top of the dict, and those under its scheme."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"storage_options must be a dict, not a {type(given).__name__}.")
    shared, own = {}, dict[str, Any]()
    for name, value in (given or {}).items():
        if not isinstance(value, Mapping) or not _is_scheme(name):
            shared[name] = value
        elif SCHEMES.get(name, name) == SCHEMES.get(scheme, scheme):
            own |= value
    return shared | own


def _is_scheme(name: str) -> bool:
    if name in SCHEMES or name in ("headers", "client_kwargs", "s3_additional_kwargs"):
        return name in SCHEMES
    import fsspec  # It takes a while, and most options do not need it.

    return name in fsspec.available_protocols()


@dataclass(frozen=True)
class StorageOptions:
    """The options of HTTP and S3 stores, as in docs/storage.md. Those that may hold a secret are not in `repr`."""

    key: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    profile: str | None = None
    region: str | None = None
    endpoint_url: str | None = field(default=None, repr=False)
    addressing_style: str | None = None
    anon: bool = False
    requester_pays: bool = False
    s3_additional_kwargs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    ca_bundle: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    # A healthy store is never silent this long.
    timeout: float = 30.0
    # Half of NCCL's ten minutes, so that the rank with the fault reports it before the others time out.
    retry_seconds: float = 300.0

    def __post_init__(self) -> None:
        true_or_false("storage_options['anon']", self.anon)
        true_or_false("storage_options['requester_pays']", self.requester_pays)
        if (self.key is None) != (self.secret is None):
            raise UsageError("storage_options: give both 'key' and 'secret', or neither.")
        if self.addressing_style is not None:
            one_of("storage_options['addressing_style']", self.addressing_style, ("path", "virtual", "auto"))
        if not isinstance(self.timeout, int | float) or not self.timeout > 0:
            raise UsageError(f"storage_options['timeout'] must be seconds above 0, not {self.timeout!r}.")
        if not isinstance(self.retry_seconds, int | float) or not self.retry_seconds >= 0:
            raise UsageError(f"storage_options['retry_seconds'] must be 0 or more, not {self.retry_seconds!r}.")
        if self.ca_bundle is not None and not os.path.isfile(self.ca_bundle):
            raise UsageError(f"storage_options['ca_bundle'] must be a file of certificates, not {self.ca_bundle!r}.")
        for name in ("key", "secret", "token"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, str) and value.isprintable()):
                raise UsageError(f"storage_options[{name!r}] must be one line of text. Strip any line break.")
        for name in ("headers", "s3_additional_kwargs"):
            if not isinstance(getattr(self, name), Mapping):
                raise UsageError(f"storage_options[{name!r}] must be a dict.")
        for name, value in self.headers.items():
            # http.client would refuse it too, but with the value in its message.
            if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise UsageError("storage_options['headers'] must map names, such as 'Authorization', to values.")
            if not isinstance(value, str) or not value.isprintable() or not value.isascii():
                raise UsageError(f"storage_options['headers'][{name!r}] must be one line of ASCII text.")

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None) -> Self:
        """Check the user's dict. A value of None stands for the default."""
        flat = dict(given or {})
        flat.update(flat.pop("client_kwargs", None) or {})
        named = {_ALIASES.get(name, name): value for name, value in flat.items() if value is not None}
        known = [option.name for option in fields(cls)]
        if unknown := [name for name in named if name not in known]:
            raise UsageError(
                f"storage_options: {format_names(unknown)} is not known. The options are {format_names(known)}. "
                "Put those of another store under its scheme, as in {'gs': {'project': ...}}."
            )
        return cls(**named)
