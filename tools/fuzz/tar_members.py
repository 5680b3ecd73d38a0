"""Write the first inputs for tar_members.cpp into a folder: a few samples in each format of header."""

import io
import sys
import tarfile
from pathlib import Path

_NAMES = ("0.jpg", "0.cls", "a/1.seg.PNG", "a/1.json", "2.jpg")


def main(folder: Path) -> None:
    for header_format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(fileobj=(block := io.BytesIO()), mode="w", format=header_format) as archive:
            for size, name in enumerate(_NAMES):
                header = tarfile.TarInfo(name)
                header.size, header.mtime = size, 1.5 if header_format == tarfile.PAX_FORMAT else 0
                archive.addfile(header, io.BytesIO(b"x" * size))
            (folder / f"format-{header_format}").write_bytes(block.getvalue())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
