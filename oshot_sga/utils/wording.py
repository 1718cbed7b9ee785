"""Phrases that several commands print."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def steps_title(count: int, takes_steps: bool) -> str:
    """The name of the result at a count of TEST.ADAPT.STEPS, which for some methods is a switch."""
    if takes_steps:
        return counted(count, "step")
    return "adapted" if count else "unadapted"
