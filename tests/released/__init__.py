"""Files as a release wrote or read them. Users still hold such files, so never edit one."""

from pathlib import Path

RELEASE = Path(__file__).parent / "0.2.0"
