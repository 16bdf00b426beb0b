"""``clicksift demo``."""

import click

from clicksift.commands import options
lazy from agents import jit_warmup
lazy from agents.http.address import ListenAddress
lazy from clicksift.demo import run_demo


@click.command()
@options.listen_if_free
def demo(listen: str | None) -> None:
    """Show the live page of a simulated shop, in fast time, whose checkout breaks for a while."""

    with jit_warmup.compile_in_background():
        run_demo(None if listen is None else ListenAddress.parse(listen))
