"""Telling a command's pictures from the settings that follow them."""

from pathlib import Path

from detectron2.config import get_cfg

from oshot_sga.config import with_our_keys


def split_settings(words: list[str]) -> tuple[list[str], list[str]]:
    """The pictures, and the KEY VALUE pairs after them."""
    groups = with_our_keys(get_cfg())
    for place, word in enumerate(words):
        if word.partition(".")[0] in groups and not Path(word).exists():
            return words[:place], words[place:]
    return words, []
