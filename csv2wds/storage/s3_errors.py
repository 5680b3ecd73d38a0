"""What S3's refusals mean, whether they come through boto3 or answer one of our own reads."""

import html
import re
from collections.abc import Callable
from typing import NamedTuple, Self

from botocore.exceptions import ClientError

from csv2wds.errors import Error, escape
from csv2wds.storage.aws import BucketClient
from csv2wds.storage.connections import Response
from csv2wds.storage.retry import RETRIED_STATUSES, TransientError, retry_after
from csv2wds.storage.store import AccessDenied, NotFound, WriteConflict

URL_ADVICE = "Check the bucket, the path and the endpoint"
_RETRIED_CODES = {"RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict", "IncompleteBody"}
_EXPIRED_CODES = {"ExpiredToken", "TokenRefreshRequired", "InvalidToken", "InvalidAccessKeyId"}
_ADVICE_BY_CODE = {
    "NoSuchBucket": "There is no such bucket. Check its name and the endpoint.",
    "InvalidAccessKeyId": "The store does not know this access key. Check the key and the endpoint.",
    "SignatureDoesNotMatch": "The secret key is wrong.",
    "ExpiredToken": "The temporary keys have expired. Use a profile or a role, whose keys are renewed.",
    "RequestTimeTooSkewed": "This machine's clock is wrong.",
    "InvalidObjectState": "The file is archived. Restore it first, as with `aws s3api restore-object`.",
    "NoSuchUpload": "The store dropped the upload. Run the same command again, which keeps the finished shards.",
}
_REGION_IN_MESSAGE = re.compile(r"expecting '([\w-]+)'")
_REGION_IN_HOST = re.compile(r"\bs3[.-](?:dualstack\.)?([a-z]{2,4}(?:-[a-z]+)+-\d+)\.amazonaws\.com")


class UnsupportedOperation(Error):
    """The server does not implement this part of S3."""


class Refusal(NamedTuple):
    """An answer of S3 that is not a success."""

    status: int
    code: str
    message: str
    region: str | None  # where it says that the bucket is
    wait: float

    @classmethod
    def of_response(cls, response: Response) -> Self:
        """This closes the response."""
        elements = re.findall(r"<(\w+)>([^<]*)</\1>", response.read_start().decode(errors="replace"))
        return cls._of(response.status, response.headers.get, {name: html.unescape(text) for name, text in elements})

    @classmethod
    def of_error(cls, error: ClientError) -> Self:
        answer = error.response["ResponseMetadata"]
        fields = {name: str(text or "") for name, text in error.response.get("Error", {}).items()}
        return cls._of(answer["HTTPStatusCode"], answer["HTTPHeaders"].get, fields)

    @classmethod
    def _of(cls, status: int, header: Callable[[str], str | None], fields: dict[str, str]) -> Self:
        code, message = fields.get("Code", ""), fields.get("Message", "")
        if not re.fullmatch(r"[A-Za-z][\w.]{0,60}", code, re.ASCII):  # boto3 makes both up if there is no body.
            code = message = ""
        hosts = f"{header('location')} {fields.get('Endpoint')}"
        named = _REGION_IN_MESSAGE.search(message) or _REGION_IN_HOST.search(hosts)
        region = header("x-amz-bucket-region") or fields.get("Region") or (named[1] if named else None)
        return cls(status, code, message, region if status in (301, 302, 307, 400) else None, retry_after(header))

    @property
    def blames_keys(self) -> bool:
        return self.code in _EXPIRED_CODES or (self.status in (400, 403) and not self.code)  # HEAD gets no code.

    @property
    def wants_checksum(self) -> bool:
        """Whether it may be a bucket with Object Lock, which takes no upload without one."""
        return self.status == 400 and "Content-MD5" in self.message

    def __str__(self) -> str:
        return f"HTTP {self.status} {self.code}".rstrip()

    def to_exception(self, where: str, client: BucketClient) -> Exception:
        if self.status in RETRIED_STATUSES or self.code in _RETRIED_CODES:
            return TransientError(f"the server answered {self}", wait=self.wait)
        message = self.message
        for secret in client.secrets() if message else ():
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "...", message)
        answer, advice = f"{self}: {escape(message, 500)}" if message else str(self), _ADVICE_BY_CODE.get(self.code)
        if self.status == 404:
            return NotFound(f"{where}: not found ({answer}). {advice or f'{URL_ADVICE}.'}")
        if self.status == 412:
            return WriteConflict(f"{where}: another writer got there first. Wait for it, or write somewhere else.")
        if self.status == 501:
            return UnsupportedOperation(f"{where}: the store cannot do this ({answer}).")
        if self.status in (401, 403) or self.code in _EXPIRED_CODES:
            advice = advice or (
                "These keys lack permission, or the file is missing and they may not list the bucket. Depending on the "
                "bucket, storage_options may need 'anon', 'requester_pays', or encryption in 's3_additional_kwargs'."
                if client.has_keys
                else "The request went unsigned. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            )
            return AccessDenied(f"{where}: access refused ({answer}). {advice}")
        return Error(
            f"{where}: the store answered {answer.rstrip('.')}. {advice or 'Check the endpoint and the region.'}"
        )
