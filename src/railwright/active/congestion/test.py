"""The load tests. They disturb other tenants, so they run only when asked for."""

from railwright.active.congestion import incast_verdicts, uplink_judge
from railwright.active.congestion.incast_judge import IncastJudge
from railwright.active.congestion.incast_plan import INCAST_TEST
from railwright.active.congestion.oversubscription import oversubscription_of
from railwright.active.congestion.uplink_plan import UPLINK_TEST
from railwright.active.protocol import ActiveTest

UPLINKS = ActiveTest(
    UPLINK_TEST.name,
    "each leaf's uplinks together",
    "fabric",
    [UPLINK_TEST.probe],
    [uplink_judge.UPLINKS],
    UPLINK_TEST.plan,
    uplink_judge.UplinkJudge,
    options=lambda setup: oversubscription_of(setup.host, setup.variables),
)
INCAST = ActiveTest(
    INCAST_TEST.name,
    "many senders to one receiver",
    "fabric",
    [INCAST_TEST.probe],
    [incast_verdicts.INCAST, incast_verdicts.PFC, incast_verdicts.ECN],
    INCAST_TEST.plan,
    IncastJudge,
)
