"""Reading a panel file. Whatever it holds, loading it runs no code and reads no other file."""

from pathlib import Path

import msgspec

from methylmark.io.atomic import PathLike
from methylmark.panel.frozen import FORMAT, FORMAT_VERSION, Panel
from methylmark.schema import InputError

MAX_PANEL_BYTES = 1 << 30


class _Stamp(msgspec.Struct):
    format: str = ""
    version: int = 0


def load_panel(panel: PathLike | Panel) -> Panel:
    """Load a panel from its file. A `Panel` is returned as it is."""
    if isinstance(panel, Panel):
        return panel
    path = Path(panel)
    if not path.is_file():
        raise InputError(f"There is no panel file {str(path)!r}.")
    if path.stat().st_size > MAX_PANEL_BYTES:
        raise InputError(f"{path} is over {MAX_PANEL_BYTES >> 30} GB, which is past the limit for a panel.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        stamp = msgspec.json.decode(text, type=_Stamp)
        if stamp.format != FORMAT or stamp.version < 1:
            raise InputError(f"{path} is not a methylmark panel. Give the panel.json that a run wrote.")
        if stamp.version > FORMAT_VERSION:
            raise InputError(f"{path} has panel format {stamp.version}, which needs a newer methylmark.")
        return msgspec.json.decode(text, type=Panel)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a whole methylmark panel: {error}.") from error
