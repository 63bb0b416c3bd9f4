"""The parsers of markup formats and the converters of annotation exports."""

from collections.abc import Callable

from hfkit.data.formats import markup
from hfkit.data.formats.label_studio import convert_label_studio
from hfkit.data.formats.text import TextFile
from hfkit.data.table import Table

# By lowercase suffix. A parser receives the whole decoded file.
TEXT_PARSERS: dict[str, Callable[[TextFile], Table]] = {
    ".srt": markup.parse_srt,
    ".vtt": markup.parse_webvtt,
    ".tmx": markup.parse_tmx,
    ".conllu": markup.parse_conllu,
}
# Applied to each chunk of JSON records. A converter returns None for another schema.
RECORD_CONVERTERS: tuple[Callable[[Table], Table | None], ...] = (convert_label_studio,)
