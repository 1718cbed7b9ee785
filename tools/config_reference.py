#!/usr/bin/env python
"""Print docs/config.md's table of keys from the comments in `add_oshot_sga_config`."""

import inspect
import re

from oshot_sga import add_oshot_sga_config


def table() -> str:
    source = inspect.getsource(add_oshot_sga_config)
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for comment, key, default in re.findall(
        r"((?: +#.*\n)*) +cfg\.(\S+) = (?!CfgNode\(\))(.*)", source
    ):
        meaning = " ".join(line.strip().removeprefix("# ") for line in comment.splitlines())
        rows.append(f"| `{key}` | `{default}` | {meaning} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(table())
