"""Saving Matplotlib's figures."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from weedling.utils.files import write_atomic


def save_figure(figure: Figure, file: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, pil_kwargs={"compress_level": 1})
    write_atomic(file, buffer.getbuffer())
