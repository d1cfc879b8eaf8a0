"""What a device is, and the tile sizes that follow from it."""

from tensormill.target.target import Target
