"""Real images."""

import io
import random

from PIL import Image


def image(format="png", size=(1, 1), noisy=False):
    pixels = random.Random(1).randbytes if noisy else bytes
    Image.frombytes("RGB", size, pixels(size[0] * size[1] * 3)).save(saved := io.BytesIO(), format)
    return saved.getvalue()
