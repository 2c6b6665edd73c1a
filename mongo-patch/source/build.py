"""Marks this folder as a module for the server's SCons build, which then reads the SConscript."""


def configure(conf, env):
    """The build calls this for every module. This one has nothing to detect or set."""
