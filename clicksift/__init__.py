"""The user interface: the command line, the report and the simulator."""

__version__ = "0.2.0"
