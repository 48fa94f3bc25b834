"""The report's small pictures."""

import base64
import io

import numpy as np
from PIL import Image

from cotea_core.data.images import Size

_QUALITY = 60
_MOST_OBLONG = 3
# From cold to hot, rising in brightness so that it also reads in grey.
_HEAT = np.array([(10, 8, 60), (110, 25, 130), (220, 70, 70), (250, 160, 20), (255, 250, 150)])
_HEAT_OPACITY = 0.6


def fitted(size: Size, side: int) -> Size:
    """`size` scaled so that its longer side is `side`. A thin strip is widened to stay visible."""
    height, width = (max(round(side * each / max(size)), side // _MOST_OBLONG) for each in size)
    return height, width


def with_heat(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """`heat`, from 0 to 1 and of any size, over `image` in grey."""
    spread = np.asarray(Image.fromarray(heat).resize(image.size, Image.Resampling.BICUBIC))
    stops = np.linspace(0, 1, len(_HEAT))
    colours = np.stack([np.interp(spread, stops, channel) for channel in _HEAT.T], 2)
    grey = image.convert("L").convert("RGB")
    return Image.blend(grey, Image.fromarray(colours.astype(np.uint8)), _HEAT_OPACITY)


def jpeg_text(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=_QUALITY, optimize=True)
    return base64.b64encode(content.getbuffer()).decode()
