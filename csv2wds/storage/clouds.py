"""Google Cloud Storage and Azure Blob Storage. They can be written safely, since they have conditional writes."""

import mmap
import tempfile
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any, ClassVar

from csv2wds.errors import Error, UsageError
from csv2wds.storage.fsspec_store import FsspecStore
from csv2wds.storage.lease import Lease
from csv2wds.storage.store import LOCK_NAME, MANIFEST_NAME, NotFound, WritableStore, Write, WriteConflict
from csv2wds.storage.urls import public_url
from csv2wds.threads import Pool

_CHUNK_BYTES = 16 << 20
_Content = bytes | mmap.mmap


class CloudStore(FsspecStore, WritableStore):
    """A file is collected in a temporary one and then uploaded, so that a failed upload can be repeated."""

    url_advice = "Check the bucket or container, and the path"
    _defaults: ClassVar[dict[str, Any]] = {"use_listings_cache": False}
    _lists_by_prefix = True
    _lease: Lease | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_lease": None}

    @contextmanager
    def create(self, name: str, *, replace: bool = False) -> Iterator[Write]:
        with self._spooling(name):
            spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

        def write(data: bytes) -> None:
            with self._spooling(name):
                rest = memoryview(data)
                while rest:
                    rest = rest[spool.write(rest) :]

        with spool:
            yield write
            self._upload(name, _mapped(spool), {} if replace else {"mode": "create"})

    def put(self, name: str, data: bytes) -> None:
        self._upload(name, data, {})

    def delete(self, names: Iterable[str]) -> None:
        def delete(name: str) -> None:
            with suppress(NotFound):
                self._call("rm_file", name, before=lambda: self._before_write(name))

        with Pool(8) as pool:
            list(pool.map(delete, names))

    def discard_unfinished(self, ours: Callable[[str], bool]) -> None:
        """Both clouds drop an unfinished upload after a week, and neither lists it as a file."""

    @contextmanager
    def lock(self) -> Iterator[Callable[[], None]]:
        writer = uuid.uuid4().hex.encode()

        def inspect() -> tuple[str | None, bool]:
            try:
                return self.stat(LOCK_NAME).version, self.read(LOCK_NAME).startswith(writer)
            except NotFound:
                return None, False

        def put(content: bytes, version: str | None) -> None:
            self._upload(LOCK_NAME, writer + content, self._if_version(version) if version else {"mode": "create"})

        with Lease(self, inspect, put) as self._lease:
            try:
                yield self._lease.renew
            finally:
                self._lease = None

    def impatient(self) -> AbstractContextManager[None]:
        return self._driver.retrier.impatient()

    @abstractmethod
    def _if_version(self, version: str) -> dict[str, Any]:
        """Return the arguments with which the driver replaces a file only if it has this version."""

    @abstractmethod
    def _upload_arguments(self, name: str, content: _Content) -> tuple[Any, dict[str, Any]]:
        """Return the content in a form that the driver takes, and its other arguments for `pipe_file`."""

    def _upload(self, name: str, content: _Content, condition: dict[str, Any]) -> None:
        def before() -> None:
            self._before_write(name)
            if isinstance(content, mmap.mmap):
                content.seek(0)

        data, arguments = self._upload_arguments(name, content)
        try:
            self._call("pipe_file", name, data, before=before, size=len(content), **arguments, **condition)
        except NotFound:
            if condition not in ({}, {"mode": "create"}):  # It is the file to replace that is gone.
                raise
            raise NotFound(
                f"{self.url}: there is no such bucket or container. Create it, or check its name and the account."
            ) from None
        except WriteConflict:
            # If the answer to an earlier try was lost, the file that is in our way is our own.
            if not condition or not self._holds(name, content):
                raise

    def _holds(self, name: str, content: _Content) -> bool:
        with suppress(NotFound):
            return self.stat(name).size == len(content) and all(
                self.read(name, start, _CHUNK_BYTES) == content[start : start + _CHUNK_BYTES]
                for start in range(0, len(content), _CHUNK_BYTES)
            )
        return False

    def _before_write(self, name: str) -> None:
        if (lease := self._lease) and name != LOCK_NAME:
            lease.renew_if_old()

    @contextmanager
    def _spooling(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(
                f"{self.locate(name)}: cannot write it to {tempfile.gettempdir()} before its upload: {error.strerror}. "
                "Set TMPDIR to a disk with room for a shard."
            ) from None


class GoogleStore(CloudStore):
    """The files under a gs:// URL."""

    def _driver_class(self, url: str) -> Any:
        from gcsfs.core import GCSFileSystem  # The default class also uses gRPC, which does not survive a fork.

        return GCSFileSystem

    def _if_version(self, version: str) -> dict[str, Any]:
        return {"if_generation_match": int(version)}

    def _upload_arguments(self, name: str, content: _Content) -> tuple[Any, dict[str, Any]]:
        manifest = {"content_type": "application/json", "fixed_key_metadata": {"cache_control": "no-cache"}}
        return memoryview(content), {"chunksize": _CHUNK_BYTES, **(manifest if name == MANIFEST_NAME else {})}


class AzureStore(CloudStore):
    """The files under an az:// or abfs:// URL."""

    def __init__(self, url: str, storage_options: Mapping[str, Any] | None = None) -> None:
        if public_url(url) != url:
            raise UsageError(f"{public_url(url)}: put the key or the SAS token in storage_options, and not in the URL.")
        super().__init__(url, storage_options)

    def _driver_class(self, url: str) -> Any:
        from adlfs import AzureBlobFileSystem

        return AzureBlobFileSystem

    def _if_version(self, version: str) -> dict[str, Any]:
        from azure.core import MatchConditions

        return {"etag": f'"{version}"', "match_condition": MatchConditions.IfNotModified}

    def _upload_arguments(self, name: str, content: _Content) -> tuple[Any, dict[str, Any]]:
        from azure.storage.blob import ContentSettings

        manifest = {"content_settings": ContentSettings("application/json", cache_control="no-cache")}
        return content, manifest if name == MANIFEST_NAME else {}


def _mapped(file: IO[bytes]) -> _Content:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""
