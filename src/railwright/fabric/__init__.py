"""Plans which ports and flows are tested, and locates faults from the measurements. No I/O."""

from railwright.fabric.flows import Flow, FlowSample, flows_to_trace, plan_flows
from railwright.fabric.link_votes import LinkSuspect, Trace, locate_links
from railwright.fabric.locating import locate
from railwright.fabric.model import Measurement, Port, Suspect
from railwright.fabric.pairing import all_pairs
from railwright.fabric.planning import plan

__all__ = [
    "Flow",
    "FlowSample",
    "LinkSuspect",
    "Measurement",
    "Port",
    "Suspect",
    "Trace",
    "all_pairs",
    "flows_to_trace",
    "locate",
    "locate_links",
    "plan",
    "plan_flows",
]
