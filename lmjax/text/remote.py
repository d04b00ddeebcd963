"""Remote files through fsspec. A dropped connection is picked up where it broke."""

import io
import itertools
import time
from typing import Any
from urllib.parse import urlsplit

RETRY_SECONDS = (0, 0.1, 0.5, 2, 5)  # between tries that make no progress
SILENT_SECONDS = 60


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def filesystem(url: str) -> tuple[Any, str]:
    import fsspec  # only commands that read URLs pay for the import

    if not is_http(url):
        return fsspec.url_to_fs(url)
    import aiohttp

    # The default time-out is on the whole transfer, which would end a long stream. The proxy is the user's.
    timeout = aiohttp.ClientTimeout(sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS)
    return fsspec.url_to_fs(url, client_kwargs={"trust_env": True, "timeout": timeout})


def inside(folder: str, name: str) -> str:
    url = urlsplit(folder)
    return folder.partition("?")[0].rstrip("/") + f"/{name}" + (f"?{url.query}" if url.query else "")


def _may_pass(error: Exception) -> bool:
    import aiohttp

    if isinstance(error, aiohttp.ClientResponseError):
        return error.status >= 500 or error.status in (408, 429)
    return isinstance(
        error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | ConnectionError | TimeoutError
    )


class RemoteFile(io.RawIOBase):
    """One streamed request for as long as reads follow each other. Nothing past `end` is asked for."""

    def __init__(self, url: str, end: int | None = None) -> None:
        self._stream: Any = None
        self._url, self._end = url, end
        self._files, self._path = filesystem(url)
        self._position = 0
        self._size: int | None = None
        self._version: str | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def size(self) -> int | None:
        if self._stream is None and self._size is None:
            self.read(0)
        return self._size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self.size() is None:
            raise OSError("the server does not give its size")
        position = offset + (0, self._position, self._size or 0)[whence]
        if position != self._position:
            self._hang_up()
            self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position in (self._size, self._end):
            return 0
        for tries in itertools.count():
            try:
                if self._stream is None:
                    self._connect()
                content = self._stream.read(len(buffer))
                break
            except Exception as error:
                self._hang_up()
                if tries == len(RETRY_SECONDS) or not _may_pass(error):
                    raise
                time.sleep(RETRY_SECONDS[tries])
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _connect(self) -> None:
        if not is_http(self._url):
            self._stream = self._files.open(self._path, "rb")
            self._size = self._stream.seek(0, io.SEEK_END)
            self._stream.seek(self._position)
            return
        headers = {"Accept-Encoding": "identity"}  # so that offsets count the bytes that are read
        if self._position or self._end:
            headers["Range"] = f"bytes={self._position}-{self._end - 1 if self._end else ''}"
        # Any size spares the request that would ask for it.
        self._stream = self._files.open(self._path, "rb", block_size=0, size=1, headers=headers)
        reply = self._stream.r
        if reply.url.path.endswith("/"):
            raise OSError("it is a folder, with no finished manifest.json; a glob such as URL/*.jsonl gives its files")
        version = reply.headers.get("ETag") or reply.headers.get("Last-Modified")
        if self._version not in (None, version):
            raise OSError("it changed while it was being read")
        self._version = version
        if reply.status != 206:  # the whole file, even if a range was asked for
            self._size = None if "Content-Encoding" in reply.headers else reply.content_length
            unwanted = self._position
            while unwanted and (skipped := self._stream.read(min(unwanted, 2**20))):
                unwanted -= len(skipped)

    def _hang_up(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = None

    def close(self) -> None:
        self._hang_up()
        super().close()
