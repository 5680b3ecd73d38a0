"""Setting up boto3, which finds the keys and the endpoint, signs our reads, and makes all other S3 requests."""

import logging
import os
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from urllib.parse import quote, urlsplit

import boto3
import botocore.session
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import get_cert_path
from botocore.loaders import create_loader

from csv2wds.errors import Error, UsageError, format_names
from csv2wds.storage.options import StorageOptions
from csv2wds.storage.retry import TransientError

# Range is left out of the signature, so one serves all reads of a shard. It must not outlast its keys, and boto3
# renews those of S3 Express only 45 seconds before they end.
_SIGNATURE_SECONDS = 30.0
_FRESH_KEYS_SECONDS = 5.0
# Parsing boto3's description of S3 is most of the cost of a client. Forked workers inherit it.
_SERVICE_MODELS = create_loader()
_GET_CREATED = "request-created.s3.GetObject"  # boto3 signs a request on this event.
# The arguments of PutObject that say what is written, and not how.
_OUR_ARGUMENTS = {"Bucket", "Key", "Body", "Metadata", "IfMatch", "IfNoneMatch", "ContentLength", "ContentMD5"}

# At DEBUG level, these modules log signatures, session tokens and headers.
_LEAKING_LOGGERS = {
    "urllib3": ("connection", "connectionpool", "poolmanager", "response", "util.retry"),
    "botocore": ("auth", "awsrequest", "endpoint", "hooks", "httpsession", "parsers"),
}
_this_thread = threading.local()

for _package, _modules in _LEAKING_LOGGERS.items():
    for _module in _modules:
        logging.getLogger(f"{_package}.{_module}").addFilter(lambda _: not getattr(_this_thread, "muted", False))


@contextmanager
def without_library_logs() -> Iterator[None]:
    """Silence urllib3 and botocore in this thread during the `with` block. The user's own requests are still logged."""
    before, _this_thread.muted = getattr(_this_thread, "muted", False), True
    try:
        yield
    finally:
        _this_thread.muted = before


class _Intercepted(Exception):
    """Carries a request that boto3 has built out of the call that would send it."""


class BucketClient:
    """One process's keys and boto3 client for one bucket. If no keys are found, requests go unsigned."""

    def __init__(self, bucket: str, options: StorageOptions, region: str | None) -> None:
        self.was_accepted = False  # whether the server has ever accepted these keys
        self._bucket, self._options = bucket, options
        self._arguments = {"RequestPayer": "requester"} if options.requester_pays else {}
        self._arguments |= options.s3_additional_kwargs
        try:
            core = botocore.session.get_session()
            session = boto3.Session(
                options.key, options.secret, options.token, region or options.region, core, options.profile
            )
            core.register_component("data_loader", _SERVICE_MODELS)
            self._credentials = None if options.anon else session.get_credentials()
            self.has_keys = self._credentials is not None
            self.region = session.region_name or "us-east-1"
            self.ca_bundle = options.ca_bundle or core.get_config_variable("ca_bundle") or _default_ca_bundle()
            self._boto = self._new_client(session)
            known = self._argument_names("put_object") - _OUR_ARGUMENTS
            if unknown := [name for name in self._arguments if name not in known]:
                raise UsageError(
                    f"storage_options['s3_additional_kwargs']: {format_names(unknown)} cannot be set. Use arguments "
                    "of boto3's put_object, such as 'ServerSideEncryption', 'SSEKMSKeyId' and 'StorageClass'."
                )
            self._model_get = self._unsent_get()
        except UsageError:
            raise
        except (BotoCoreError, ClientError, ValueError, OSError) as error:
            raise Error(f"s3://{bucket}: {error}. Check storage_options and your AWS settings.") from None
        self._base = str(self._model_get.url).removesuffix("_")
        self.host = urlsplit(self._base).netloc.rpartition("@")[2]
        self._signed: dict[str, tuple[str, dict[str, str]]] = {}
        self._made_at, self._signed_at = time.monotonic(), 0.0
        self._lock = threading.Lock()

    @property
    def keys_may_be_outdated(self) -> bool:
        """Whether looking the keys up again might help. It will not if they are new and have never worked."""
        return self.was_accepted or time.monotonic() - self._made_at > _FRESH_KEYS_SECONDS

    def keys(self) -> ReadOnlyCredentials | None:
        """Return the keys, renewing temporary ones that are about to expire."""
        try:
            return self._credentials.get_frozen_credentials() if self._credentials else None
        except (BotoCoreError, ClientError, RuntimeError) as error:
            raise TransientError(f"the temporary keys could not be renewed ({type(error).__name__})") from None

    def secrets(self) -> list[str]:
        """Return what a server's message must not repeat."""
        keys = (self.keys() or ())[:3]
        return [
            str(each)
            for each in (*keys, *self._options.headers.values(), self._arguments.get("SSECustomerKey"))
            if each
        ]

    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """Call a method of boto3's client on the bucket, adding those of the user's arguments that it takes."""
        added = {name: value for name, value in self._arguments.items() if name in self._argument_names(operation)}
        with without_library_logs():
            answer: dict[str, Any] = getattr(self._boto, operation)(Bucket=self._bucket, **arguments | added)
        return answer

    def signed_get(self, key: str) -> tuple[str, dict[str, str]]:
        """Return the URL and the headers with which to read an object. It may raise what `call` does."""
        now = time.time()  # The monotonic clock stands still while a machine sleeps.
        if abs(now - self._signed_at) > _SIGNATURE_SECONDS:
            self._signed, self._signed_at = {}, now
        if found := (signed := self._signed).get(key):
            return found
        with self._lock, without_library_logs():
            if key not in signed:
                self.keys()
                request = AWSRequest("GET", self._base + quote(key, safe="/~"), dict(self._model_get.headers.items()))
                request.context = {**self._model_get.context}
                self._boto.meta.events.emit(_GET_CREATED, request=request, operation_name="GetObject")
                signed[key] = str(request.url), dict(request.headers.items())
            return signed[key]

    def _argument_names(self, operation: str) -> set[str]:
        meta = self._boto.meta
        return set(meta.service_model.operation_model(meta.method_to_api_mapping[operation]).input_shape.members)

    def _unsent_get(self) -> AWSRequest:
        """Return boto3's own request for the key "_", which shows where this bucket is and how to sign for it."""

        def intercept(request: AWSRequest, **_: object) -> NoReturn:
            raise _Intercepted(request)

        self._boto.meta.events.register_first(_GET_CREATED, intercept)
        try:
            self.call("get_object", Key="_")
        except _Intercepted as intercepted:
            request: AWSRequest = intercepted.args[0]
        finally:
            self._boto.meta.events.unregister(_GET_CREATED, intercept)
        request.context.pop("retries", None)  # It would be reported in a header.
        return request

    def _new_client(self, session: boto3.Session) -> Any:
        options = self._options
        settings: dict[str, Any] = {
            "signature_version": None if self.has_keys else botocore.UNSIGNED,
            "connect_timeout": options.timeout,
            "read_timeout": options.timeout,
            "retries": {"total_max_attempts": 1},  # `Retrier` does the retrying, as for reads.
            # Many stores that speak S3 refuse the checksum trailers that boto3 sends by default.
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
            "s3": {"addressing_style": options.addressing_style} if options.addressing_style else None,
        }
        client = session.client(
            "s3", self.region, endpoint_url=options.endpoint_url, verify=self.ca_bundle, config=Config(**settings)
        )

        def add_headers(request: AWSRequest, **_: object) -> None:
            for name, value in options.headers.items():
                del request.headers[name]
                request.headers[name] = value

        def stay(context: dict[str, Any], **_: object) -> None:
            """boto3 asks for the region of a redirect that names none, and again for ever if that is redirected too."""
            context.setdefault("s3_redirect", {})["redirected"] = True

        client.meta.events.register("before-sign.s3", add_headers)
        client.meta.events.register("before-call.s3.HeadBucket", stay)
        return client


def _default_ca_bundle() -> str:
    """Reads and writes must trust the same certificates, so this names one file, as boto3 needs."""
    system = ssl.get_default_verify_paths()  # It heeds SSL_CERT_FILE.
    files = [system.cafile, system.capath and os.path.join(system.capath, "ca-certificates.crt")]
    found = next((file for file in files if file and os.path.isfile(file)), None)
    return os.environ.get("REQUESTS_CA_BUNDLE") or found or str(get_cert_path(True))


class BucketClientCache:
    """Holds the client that a store's sessions and threads share. Each process makes its own."""

    def __init__(self, bucket: str, options: StorageOptions, region: str | None = None) -> None:
        self._bucket, self._options, self._region = bucket, options, region
        self._by_process: dict[int, BucketClient] = {}
        self._locks: dict[int, threading.Lock] = {}  # By process: a lock inherited through a fork may stay held.

    def __reduce__(self) -> tuple[Any, ...]:
        return BucketClientCache, (self._bucket, self._options, self._region)

    def get(self) -> BucketClient:
        """Return this process's client, making it if need be."""
        with self._locks.setdefault(process := os.getpid(), threading.Lock()):
            if process not in self._by_process:
                self._by_process[process] = BucketClient(self._bucket, self._options, self._region)
            return self._by_process[process]

    def discard(self, client: BucketClient, region: str | None = None) -> None:
        """Have the next `get` make a new client. This happens once, however many threads report the same client."""
        with self._locks[process := os.getpid()]:
            if self._by_process.get(process) is client:
                del self._by_process[process]
                self._region = region or self._region
