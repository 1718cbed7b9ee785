"""Seeded subsets. They depend on image ids alone: not on order, paths or library versions."""

import re
from dataclasses import replace
from hashlib import sha256

from oshot_sga.data.listing import Listing
from oshot_sga.utils.errors import UserError

_SUBSET = re.compile(r"(?P<half>tune|report)|(?P<count>[0-9]{1,9})(:(?P<seed>[0-9]{1,18}))?")


def take_subset(listing: Listing, suffix: str, spec: str) -> Listing:
    """The entries that `suffix`, the part of `spec` after `#`, picks, in their order."""
    subset = _SUBSET.fullmatch(suffix)
    if subset is None:
        raise UserError(f"{spec}: a subset is #tune, #report, #COUNT or #COUNT:SEED.")
    salt = "halves" if subset["half"] else int(subset["seed"] or 0)
    ids = sorted(
        (entry.image_id for entry in listing.entries),
        key=lambda image_id: sha256(f"{salt}:{image_id}".encode(errors="replace")).digest(),
    )
    middle = len(ids) // 2
    if subset["half"]:
        chosen = set(ids[:middle] if subset["half"] == "tune" else ids[middle:])
    elif 0 < int(subset["count"]) <= len(ids):
        chosen = set(ids[: int(subset["count"])])
    else:
        raise UserError(f"{spec}: a subset of this data set takes 1 to {len(ids)} pictures.")
    return replace(
        listing,
        entries=[entry for entry in listing.entries if entry.image_id in chosen],
        skipped=(),
        left_out=[*listing.left_out, *(e for e in listing.entries if e.image_id not in chosen)],
    )
