"""A bundle as one file. No torch."""

import errno
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from cotea_core.errors import CoteaError
from cotea_core.schemas.bundle import FINGERPRINTS_FILE, INFO_FILE, SCALES_FILE, WEIGHTS_FILE

_MOST_BYTES = {INFO_FILE: 2**23, WEIGHTS_FILE: 2**33, SCALES_FILE: 2**27, FINGERPRINTS_FILE: 2**24}
# Weights hardly compress, so a file that swells far more than this holds something else.
_MOST_SWELLING = 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)


def pack_bundle(folder: Path, archive: Path) -> None:
    """Writes the zip, whose bytes are always the same for the same bundle."""
    with zipfile.ZipFile(archive, "w") as packed:
        for name in _MOST_BYTES:
            if (file := folder / name).exists() or name in (INFO_FILE, WEIGHTS_FILE):
                member = zipfile.ZipInfo(name)
                member.file_size, member.external_attr = file.stat().st_size, 0o644 << 16
                with file.open("rb") as source, packed.open(member, "w") as target:
                    shutil.copyfileobj(source, target)


def extract_bundle(archive: Path, folder: Path) -> None:
    """Takes a bundle's own files alone, so no name in the zip is ever used as a path."""
    try:
        with zipfile.ZipFile(archive) as packed:
            for name, member in _members(packed).items():
                roomy = _MOST_BYTES[INFO_FILE] + _MOST_SWELLING * archive.stat().st_size
                if member.file_size > min(roomy, _MOST_BYTES[name]):
                    raise invalid_bundle(f"Its {name} is too large.")
                if member.flag_bits & 1 or member.compress_type > zipfile.ZIP_DEFLATED:
                    raise invalid_bundle("It is encrypted, or compressed in an unusual way.")
                with packed.open(member) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (*_DAMAGE, OSError) as error:
        # Lost bytes make zipfile seek to before the start. Any other such error is the disk's.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise invalid_bundle("It is not a zip, or it is damaged or cut short.") from error


def read_fingerprints(bundle: Path) -> bytes:
    """Reads the fingerprints in a folder or a checked zip, or no bytes if the bundle has none."""
    if bundle.is_dir():
        return file.read_bytes() if (file := bundle / FINGERPRINTS_FILE).exists() else b""
    with zipfile.ZipFile(bundle) as packed:
        member = _members(packed).get(FINGERPRINTS_FILE)
        return packed.read(member) if member else b""


def invalid_bundle(cause: str) -> CoteaError:
    remedy = "Use the zip from `cotea export` or GET /models/{model}/bundle."
    return CoteaError("invalid_bundle", f"This is no usable bundle. {cause} {remedy}")


def _members(packed: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Finds the bundle's files, which lie one level down if someone zipped its folder."""
    paths = {PurePosixPath(each.filename.replace("\\", "/")): each for each in packed.infolist()}
    places = [path.parent for path in paths if path.name == INFO_FILE]
    if len(places) != 1 or places[0] / WEIGHTS_FILE not in paths:
        raise invalid_bundle(f"It must hold one {INFO_FILE}, with {WEIGHTS_FILE} beside it.")
    return {name: paths[places[0] / name] for name in _MOST_BYTES if places[0] / name in paths}
