"""What the loader says of very large images, and of HEIC without its extra."""

import subprocess
import sys
from pathlib import Path

from PIL import Image

from tests.data.samples import encode


def run(script, content):
    command = [sys.executable, "-c", f"import sys; content = sys.stdin.buffer.read()\n{script}"]
    return subprocess.run(command, input=content, capture_output=True, check=False)


def test_the_largest_image_or_mask_opens_without_a_warning():
    script = "from cotea_core.data.images.load import upright_size; print(upright_size(content))"
    result = run(script, encode(Image.new("1", (16_000, 8_000))))
    assert (result.stdout.strip(), result.stderr) == (b"(8000, 16000)", b"")


def test_heic_without_its_extra_is_refused_with_the_extras_name():
    script = (
        "sys.modules.update(pillow_heif=None)\n"
        "from cotea_core.data.images.load import load_image; load_image(content, (4, 4))"
    )
    result = run(script, Path(__file__).with_name("quadrants.heic").read_bytes())
    assert b"CoteaError: HEIC needs cotea's extra `heic`" in result.stderr
