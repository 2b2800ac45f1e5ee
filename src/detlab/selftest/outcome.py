"""The two ways in which a check ends without passing."""


class Skipped(Exception):
    """This machine lacks something that the check needs."""


class Failed(Exception):
    """The check ran, and its result is wrong."""
