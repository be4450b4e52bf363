"""`index.json`: what an index folder holds."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from arlenvs._support.files import write_bytes
from arlenvs.core.snapshots import check_format
from arlenvs.errors import DataError

FORMAT = 1
MANIFEST_FILE = "index.json"

Kind = Literal["bm25", "dense", "hybrid"]
Vectors = Literal["flat", "hnsw", "compressed", "reranked"]


class IndexManifest(BaseModel):
    """It is written before the work and after each stage, so a build knows where to go on."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    format: int = FORMAT
    kind: Kind | None  # none where a published FAISS file needs only the passages
    corpus: str
    corpus_files: str  # the fingerprint of its files
    encoder: str | None = None
    vectors: Vectors | None = None
    published: str | None = None  # the path or catalogue name of the exact vectors, where they are not in the folder
    passages: int = 0
    contents: str = ""  # the fingerprint of its passages
    stages: tuple[str, ...] = ()  # those that are done
    sizes: dict[str, int] | None = None  # of its files, once it is finished

    @classmethod
    def read(cls, folder: Path) -> "IndexManifest":
        try:
            stored = json.loads((folder / MANIFEST_FILE).read_bytes())
            check_format(stored, FORMAT, f"index ({folder})")
            return cls.model_validate(stored)
        except (OSError, ValueError):
            raise DataError(
                f"{folder / MANIFEST_FILE} is damaged, or is not an arlenvs index. Build it again."
            ) from None

    def write(self, folder: Path) -> None:
        write_bytes(folder / MANIFEST_FILE, f"{self.model_dump_json(indent=2)}\n".encode())

    def check_whole(self, folder: Path) -> None:
        if self.sizes is None:
            raise DataError(f"The index {folder} is unfinished. The same 'arlenvs index' command resumes it.")
        for name, size in self.sizes.items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                raise DataError(f"{folder / name} is missing or damaged. Copy the index again, or build it again.")
