"""Caption files, their splits, and their match to image keys. `formats/` has the readers."""

from caption.data.caption_set import CaptionSet
from caption.data.formats.records import CaptionedImage
from caption.data.read import CaptionFiles, Captions, default_captions

__all__ = ["CaptionFiles", "CaptionSet", "CaptionedImage", "Captions", "default_captions"]
