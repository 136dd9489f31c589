"""Signs the image files of `po.plots`, and recognises them."""

import gzip
from pathlib import Path
from typing import Any

from posterity._utils.atomic_write import OutputKind, read_head

SIGNATURE = "posterity figure, drawn by Matplotlib"
# The metadata entry that names the program. PGF has none, and takes a closing comment.
_METADATA_KEYS = {
    "png": "Software",
    "pdf": "Producer",
    **dict.fromkeys(("svg", "svgz", "ps", "eps"), "Creator"),
}
_IMAGE_PREFIXES = (b"\x89PNG", b"<?xml", b"%", b"\xff\xd8", b"RIFF", b"II*", b"GIF", b"\0\0\0")
_EXIF_FORMATS = ("jpg", "jpeg", "webp", "tif", "tiff", "avif")
_EXIF_SOFTWARE_TAG = 305


def add_signature(image_format: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return `savefig` options that also sign the file. The user's own entries take precedence."""
    from PIL.Image import Exif

    entries: dict[str, Any]
    if image_format in _METADATA_KEYS:
        option, entries = "metadata", {_METADATA_KEYS[image_format]: SIGNATURE}
    elif image_format in _EXIF_FORMATS:
        exif = Exif()
        exif[_EXIF_SOFTWARE_TAG] = SIGNATURE
        option, entries = "pil_kwargs", {"exif": exif.tobytes()}
    elif image_format == "gif":
        option, entries = "pil_kwargs", {"comment": SIGNATURE}
    else:
        return options
    return options | {option: entries | (options.get(option) or {})}


def is_saved_figure(path: Path) -> bool:
    if path.suffix.lower() == ".svgz":
        content = gzip.decompress(path.read_bytes())
    elif read_head(path).startswith(_IMAGE_PREFIXES):
        content = path.read_bytes()
    else:
        return False
    if content.startswith(b"%PDF"):
        # A document that embeds a figure holds its signature too, before the document's own.
        content = content[content.rfind(b"/Producer") :]
    return SIGNATURE.encode() in content


FIGURE = OutputKind("a figure saved by posterity", is_saved_figure)
