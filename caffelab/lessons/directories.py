"""Writing material for a class: one directory for the students, and a sibling for the teacher."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ..errors import CaffeLabError
from ..formats.atomic import translate_write_errors, write_transaction
from ..formats.files import write_file


def get_sibling_directory(output_directory: Path, suffix: str) -> Path:
    """Return `<output_directory>-<suffix>`. It is no subdirectory, since `output_directory` is handed out whole."""
    directory = output_directory.resolve() if output_directory.name in ("", "..") else output_directory
    if not directory.name:
        raise CaffeLabError(f"{output_directory} has no parent directory for the {suffix}. Choose a subdirectory.")
    return directory.with_name(f"{directory.name}-{suffix}")


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write all the files and create their directories, or on an error leave neither."""
    with ExitStack() as rollback:
        for directory in dict.fromkeys(parent for path in contents for parent in reversed(path.parents)):
            with translate_write_errors(str(directory)):
                if not directory.is_dir():
                    directory.mkdir()
                    rollback.callback(directory.rmdir)
        with write_transaction():
            for path, content in contents.items():
                write_file(path, content)
        rollback.pop_all()
