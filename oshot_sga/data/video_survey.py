"""What `inspect` tells of a video, from decoding all of it."""

from dataclasses import dataclass, field

from PIL import Image
from tqdm import tqdm

from oshot_sga.data.dataset import Problem
from oshot_sga.data.sheet import still_tile
from oshot_sga.data.video import Video
from oshot_sga.utils.errors import UserError


@dataclass
class VideoSurvey:
    """`facts` is empty if no frame can be read. `tiles` are for the contact sheet."""

    facts: dict = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    tiles: list[Image.Image] = field(default_factory=list)


def survey_video(path: str, tiles: int = 0) -> VideoSurvey:
    """Count the frames that can be read, and show up to `tiles` of them, evenly spread."""
    video, survey = Video(path), VideoSurvey()
    try:
        count = video.measure()[0] if tiles else 0
        shown = {number * count // tiles for number in range(tiles)}
        for frame in tqdm(video, f"Checking {path}", count, leave=False, delay=3, disable=None):
            if frame.number == 0:
                height, width = frame.pixels().shape[:2]
                survey.facts = {"file": path, "width": width, "height": height}
            if frame.number in shown:
                survey.tiles.append(still_tile(frame.pixels(), f"{path}#{frame.number}"))
            seconds = round(frame.time + frame.duration, 3)
            survey.facts |= {"frames": frame.number + 1, "seconds": seconds}
    except UserError as error:
        survey.problems.append(Problem(path, path, str(error), fatal=True))
    if video.damage:
        survey.problems.append(Problem(path, path, video.damage))
    return survey
