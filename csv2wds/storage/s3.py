"""A prefix in an S3 bucket.

Reads are signed by boto3 but sent by `HttpStore`, which is many times as fast as boto3's `get_object`. Listing and
writing go through boto3's client.
"""

import base64
import hashlib
import itertools
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import urllib3
from botocore import exceptions
from botocore.parsers import ResponseParserError

from csv2wds.errors import Error, UsageError
from csv2wds.storage.aws import BucketClient, BucketClientCache, without_library_logs
from csv2wds.storage.connections import Response, untrusted_certificate
from csv2wds.storage.http import READ_STATUSES, REDIRECT_STATUSES, HttpStore
from csv2wds.storage.lease import Lease
from csv2wds.storage.retry import TransientError
from csv2wds.storage.s3_errors import URL_ADVICE, Refusal, UnsupportedOperation
from csv2wds.storage.store import (
    LOCK_NAME,
    MANIFEST_NAME,
    AccessDenied,
    Entry,
    NotFound,
    WritableStore,
    Write,
    WriteConflict,
)
from csv2wds.threads import OrderedQueue, Pool

# Parts are all of one size, as Cloudflare R2 demands. At S3's 10,000 parts, a file can be 78 GiB.
_PART_BYTES = 8 << 20
_PARTS_AT_ONCE = 4
_IF_ABSENT = {"IfNoneMatch": "*"}
_MANIFEST_HEADERS = {"CacheControl": "no-cache", "ContentType": "application/json"}
_WRITE_OPERATIONS = {"put_object", "complete_multipart_upload", "delete_object", "abort_multipart_upload"}
_BOTO_ERRORS = (exceptions.ClientError, exceptions.BotoCoreError, ResponseParserError, urllib3.exceptions.HTTPError)
# A bucket's name, or the ARN of an access point, which has slashes of its own.
_BUCKET = re.compile(r"(arn:[^/@]+(?:/[^/@]+/accesspoint)?/[^/@]+|[^/@:]*)(?:/(.*))?", re.DOTALL)


class _UploadConflict(Error):
    """S3 answered 409 to completing an upload. It does not take the same request again."""


class S3Store(HttpStore, WritableStore):
    """The files under an s3:// URL, on AWS or any server that speaks S3."""

    can_list = replaces_whole = True
    url_advice = URL_ADVICE

    def __init__(self, url: str, storage_options: Mapping[str, Any] | None = None) -> None:
        if not (parts := _BUCKET.fullmatch(url[len("s3://") :])):
            raise UsageError(
                "An s3:// URL names a bucket only, or an access point's ARN and a slash. Put keys and the endpoint in "
                "storage_options or AWS_*."
            )
        super().__init__(url, storage_options)
        self._bucket, prefix = parts[1], (parts[2] or "").rstrip("/")
        self._prefix = prefix and f"{prefix}/"
        self._clients = BucketClientCache(self._bucket, self._options)
        self._lease: Lease | None = None
        self._sends_md5 = False

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_lease": None}

    def list(self, prefix: str = "") -> Iterator[Entry]:
        page: dict[str, Any] = {"IsTruncated": True}
        # S3 Express lists whole folders only.
        asked = prefix[: prefix.rfind("/") + 1] if self._bucket.endswith("--x-s3") else prefix
        while page.get("IsTruncated"):
            after = {"ContinuationToken": page["NextContinuationToken"]} if "NextContinuationToken" in page else {}
            try:
                page = self._call("list_objects_v2", prefix, Prefix=self._prefix + asked, **after)
            except NotFound:
                return
            for found in page.get("Contents", ()):
                if found["Key"].startswith(self._prefix + prefix) and not found["Key"].endswith("/"):
                    yield Entry(found["Key"][len(self._prefix) :], found["Size"], found["ETag"].strip('"'))

    @contextmanager
    def create(self, name: str, *, replace: bool = False) -> Iterator[Write]:
        """Stream a file to S3 a few parts at a time, with no local copy. A file of one part takes one request."""
        condition, metadata = {} if replace else _IF_ABSENT, _unique_metadata()
        headers = {"Metadata": metadata, **(_MANIFEST_HEADERS if name == MANIFEST_NAME else {})}
        buffer, part_numbers = bytearray(), itertools.count(1)
        upload: dict[str, str] = {}  # holds the UploadId once a multipart upload has begun
        parts: list[dict[str, Any]] = []

        def upload_part(number: int, body: bytes) -> dict[str, Any]:
            answer = self._call_on_file("upload_part", name, PartNumber=number, Body=body, **upload)
            algorithm = self._options.s3_additional_kwargs.get("ChecksumAlgorithm")
            return {"PartNumber": number} | {
                key: answer[key] for key in answer.keys() & {"ETag", f"Checksum{algorithm}"}
            }

        def start_part() -> None:
            if not upload:
                upload["UploadId"] = self._call_on_file("create_multipart_upload", name, **headers)["UploadId"]
            parts.extend(uploading.results(keep=_PARTS_AT_ONCE - 1))
            uploading.put(pool.submit(upload_part, next(part_numbers), bytes(buffer[:_PART_BYTES])))
            del buffer[:_PART_BYTES]

        def write(data: bytes) -> None:
            buffer.extend(data)
            while len(buffer) > _PART_BYTES:
                start_part()

        try:
            with Pool(_PARTS_AT_ONCE) as pool, OrderedQueue[dict[str, Any]]() as uploading:
                yield write
                if upload:
                    start_part()
                    listed = {"MultipartUpload": {"Parts": [*parts, *uploading.results()]}, **upload}
                    self._publish("complete_multipart_upload", name, condition, metadata, **listed)
                else:
                    self._publish("put_object", name, condition, metadata, Body=bytes(buffer), **headers)
        except BaseException:
            if upload:
                with suppress(Error), self.impatient():
                    self._call_on_file("abort_multipart_upload", name, **upload)
            raise

    def delete(self, names: Iterable[str]) -> None:
        with Pool(8) as pool:  # A request for each file, because not every server has DeleteObjects.
            list(pool.map(lambda name: self._call_on_file("delete_object", name), names))

    def discard_unfinished(self, ours: Callable[[str], bool]) -> None:
        # Unfinished uploads are invisible, and removing them takes a permission that many roles lack.
        with suppress(AccessDenied, NotFound, UnsupportedOperation):
            for found in self._call("list_multipart_uploads", "", Prefix=self._prefix).get("Uploads", ()):
                if ours(name := found["Key"][len(self._prefix) :]):
                    self._call_on_file("abort_multipart_upload", name, UploadId=found["UploadId"])

    @contextmanager
    def lock(self) -> Iterator[Callable[[], None]]:
        metadata = _unique_metadata()

        def put(content: bytes, expected_version: str | None) -> None:
            file = {"Body": content, "Metadata": metadata}
            if not expected_version:
                return self._publish("put_object", LOCK_NAME, _IF_ABSENT, metadata, **file)
            # Ceph matches an ETag only without its quotes. If a store refuses both spellings although the file is
            # unchanged, then that check has to do.
            for condition in ({"IfMatch": expected_version}, {"IfMatch": expected_version.strip('"')}, {}):
                with suppress(WriteConflict, NotFound, UnsupportedOperation):
                    self._call_on_file("put_object", LOCK_NAME, **condition, **file)
                    return None
                version, is_ours = self._head(LOCK_NAME, metadata)
                if version != expected_version:
                    break
            if version == expected_version or not is_ours:  # If it is ours, the answer to an earlier try was lost.
                raise WriteConflict
            return None

        with Lease(self, lambda: self._head(LOCK_NAME, metadata), put) as self._lease:
            try:
                yield self._lease.renew
            finally:
                self._lease = None

    def impatient(self) -> AbstractContextManager[None]:
        return self._session.retrier.impatient()

    def _publish(
        self, operation: str, name: str, condition: dict[str, str], metadata: dict[str, str], **arguments: Any
    ) -> None:
        """Make the call that lets a file appear, if `condition` holds. `metadata` is the file's `_unique_metadata`."""
        try:
            self._call_on_file(operation, name, **condition, **arguments)
        except UnsupportedOperation:
            self._call_on_file(operation, name, **arguments)
        except _UploadConflict:
            # Another request touched this name during the upload, whose parts we no longer have to send again.
            if self._lease:
                self._lease.renew()
            version, is_ours = self._head(name, metadata)
            if not condition or (version and not is_ours):
                raise
            if not is_ours:
                self._publish(operation, name, {}, metadata, **arguments)
        except (WriteConflict, NotFound):
            # If the answer to an earlier try was lost, the file that is in our way is our own.
            if not self._head(name, metadata)[1]:
                raise

    def _head(self, name: str, metadata: dict[str, str]) -> tuple[str | None, bool]:
        """Return a file's ETag (None if there is no file), and whether it was written with this metadata."""
        try:
            found = self._call_on_file("head_object", name)
        except NotFound:
            return None, False
        return found["ETag"], metadata["writer"] in found.get("Metadata", {}).values()

    def _call_on_file(self, operation: str, name: str, **arguments: Any) -> dict[str, Any]:
        return self._call(operation, name, Key=self._prefix + name, **arguments)

    def _call(self, operation: str, name: str, **arguments: Any) -> dict[str, Any]:
        """Call a method of boto3's client, with retries. `name` is what an error will be about."""
        return self._session.retrier.run(self.locate(name), lambda: self._call_once(operation, name, arguments))

    def _call_once(self, operation: str, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if (lease := self._lease) and operation in _WRITE_OPERATIONS and name != LOCK_NAME:
            lease.renew_if_old()
        if self._sends_md5 and "Body" in arguments:
            digest = hashlib.md5(arguments["Body"], usedforsecurity=False).digest()
            arguments = {**arguments, "ContentMD5": base64.b64encode(digest).decode()}
        client = self._clients.get()
        try:
            with without_library_logs():
                client.keys()  # Renews temporary keys here, where a failure to do so is retried.
            answer = client.call(operation, **arguments)
        except _BOTO_ERRORS as error:
            if isinstance(error, exceptions.ClientError):
                refusal = Refusal.of_error(error)
                if refusal.wants_checksum and "Body" in arguments and "ContentMD5" not in arguments:
                    self._sends_md5 = True
                    raise TransientError("the bucket wants a checksum with each upload", expected=True) from None
                if refusal.status == 409 and operation == "complete_multipart_upload":
                    raise _UploadConflict(
                        f"{self.locate(name)}: another request to this name broke off its upload ({refusal}). "
                        "Run the same command again, which keeps the finished shards."
                    ) from None
            raise self._translate(error, name, client) from None
        self._server.has_answered = client.was_accepted = True
        return answer

    def _send(self, url: str, headers: Mapping[str, str]) -> Response:
        return self._session.get(url, headers, self._clients.get().ca_bundle)

    def _headers_for(self, target: str) -> dict[str, str]:
        return {}  # A signature is good for one URL, so a redirect must bring its own.

    def _request(self, name: str, headers: dict[str, str]) -> Response:
        client = self._clients.get()
        try:
            url, signed = client.signed_get(self._prefix + name)
        except _BOTO_ERRORS as error:  # On S3 Express, signing asks the store for a session.
            raise self._translate(error, name, client) from None
        response = self._send(url, signed | headers)
        if response.status in READ_STATUSES:
            client.was_accepted = True
            return response
        refusal = Refusal.of_response(response)
        if (
            response.status in REDIRECT_STATUSES
            and "Location" in response.headers
            and refusal.region in (None, client.region)
        ):
            if (response := self._follow(name, url, response, headers)).status in READ_STATUSES:
                return response
            refusal, redirect = Refusal.of_response(response), refusal
            if refusal.status in (401, 403):
                raise AccessDenied(
                    f"{self.locate(name)}: the store redirects ({redirect}) to a host that refuses us ({refusal}). "
                    "Set the region or the endpoint to that of the bucket."
                )
        raise self._error_for(name, refusal, client)

    def _translate(self, error: Exception, name: str, client: BucketClient) -> Exception:
        """Return what to raise in place of one of `_BOTO_ERRORS`."""
        where = self.locate(name)
        if isinstance(error, exceptions.ClientError):
            self._server.has_answered = True
            return self._error_for(name, Refusal.of_error(error), client)
        if isinstance(error, exceptions.ConnectionError):
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return untrusted_certificate(where)
            return TransientError(f"cannot connect to {client.host}", unreachable=True)
        if isinstance(
            error, exceptions.HTTPClientError | exceptions.IncompleteReadError | urllib3.exceptions.HTTPError
        ):
            return TransientError("the connection broke")
        if isinstance(error, ResponseParserError):
            return Error(f"{where}: {client.host} does not answer as S3 does. Check the endpoint.")
        return Error(f"{where}: {error}. Check storage_options and your AWS settings.")

    def _error_for(self, name: str, refusal: Refusal, client: BucketClient) -> Exception:
        """Return what to raise for a refusal, after doing what may let the next try succeed."""
        if refusal.region and refusal.region != client.region:
            self._clients.discard(client, refusal.region)
            return TransientError(f"the bucket is in {refusal.region}", expected=True)
        # boto3 renews a role's keys, but does not read a credentials file twice.
        if refusal.blames_keys and client.keys_may_be_outdated:
            self._clients.discard(client)
            return TransientError(f"the keys were refused ({refusal}), so they are looked up again", expected=True)
        return refusal.to_exception(self.locate(name), client)


def _unique_metadata() -> dict[str, str]:
    """Return object metadata by which a writer can recognize its own file."""
    return {"writer": uuid.uuid4().hex}
