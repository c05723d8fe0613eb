"""Making an image one that any provider accepts: whole, of a usual kind, and not too large."""

import base64

from treadle.llm import Image
from treadle.tools import ToolError, ToolOutput

#: Anthropic refuses larger ones once a request has many, and every vendor scales them down.
MAX_IMAGE_SIDE = 2000
_SENT_AS_THEY_ARE = ("png", "jpeg", "gif", "webp")


def load_image(data: bytes, kind: str, name: str) -> ToolOutput:
    """A result that carries the image, scaled down if need be. Raises `ToolError`. It blocks.

    `kind` is the subtype of the media type that the data's first bytes announce, such as `png`.
    """
    from treadle.images import MAX_IMAGE_BYTES, ImageError, measure, scale

    try:
        size = measure(data)
    except ImageError as error:
        raise ToolError(f"{name} is {error}.") from None
    text = f"{kind.upper()} image, {size[0]}x{size[1]}"
    media_type = f"image/{kind}"
    if len(data) > MAX_IMAGE_BYTES or max(size) > MAX_IMAGE_SIDE or kind not in _SENT_AS_THEY_ARE:
        media_type, data = scale(data, MAX_IMAGE_SIDE)
        if max(scaled := measure(data)) < max(size):
            text += f", scaled to {scaled[0]}x{scaled[1]}"
    return ToolOutput(text, images=(Image(media_type, base64.b64encode(data).decode()),))
