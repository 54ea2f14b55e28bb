"""`railwright lab`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from railwright.lab import faults, image, layout
from railwright.lab.cluster import Lab

app = typer.Typer(help="Rehearse on a cluster of QEMU guests.", no_args_is_help=True, rich_markup_mode=None)

Folder = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The lab's folder.")]
Host = Annotated[str, typer.Argument(help="node1, node2, ...")]
DEFAULT_FOLDER = Path("railwright-lab")


def _say(message: str) -> None:
    print(message, file=sys.stderr)


@app.command()
def up(
    nodes: Annotated[int, typer.Option(min=1, max=layout.MAX_NODES, help="How many guests.")] = 2,
    debian: Annotated[int, typer.Option(min=min(image.SUITES), max=max(image.SUITES), help="Release.")] = 13,
    folder: Folder = DEFAULT_FOLDER,
    leaves: Annotated[int, typer.Option(min=1, help="How many switches the guests are spread over.")] = 1,
    spines: Annotated[
        int, typer.Option(min=0, max=layout.MAX_SPINES, help="How many spines route between the leaves.")
    ] = 0,
) -> None:
    """Start guests with no RDMA software, and print the path of their inventory."""
    Lab.up(folder, nodes, debian, _say, leaves, spines)
    print(folder / "inventory")


@app.command()
def down(folder: Folder = DEFAULT_FOLDER) -> None:
    """Stop the guests and throw their disks away."""
    if lab := Lab.find(folder):
        lab.down()
    else:
        _say(f"There is no lab in {folder}")


# The -h of a guest's command, as in `df -h`, is not ours.
@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
def ssh(
    context: typer.Context,
    host: Host,
    command: Annotated[list[str] | None, typer.Argument(help="A command to run in place of a shell.")] = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Log in to a guest as root."""
    if host == "-h" or command == ["-h"]:
        print(context.get_help())
        return
    os.execvp("ssh", [*Lab.running(folder).ssh_command(host, "--"), *(command or [])])


@app.command("break")
def plant(
    fault: Annotated[str, typer.Argument(help=" or ".join(faults.FAULTS))],
    host: Host,
    rail: Annotated[str, typer.Option(help=" or ".join(layout.RAILS))] = layout.RAILS[-1],
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Plant a fault."""
    faults.plant(Lab.running(folder), fault, host, rail)
    _say(f"Planted {fault} on {faults.place(fault, host, rail)}")


@app.command()
def heal(folder: Folder = DEFAULT_FOLDER) -> None:
    """Undo every planted fault."""
    faults.heal(Lab.running(folder))
