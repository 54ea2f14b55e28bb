"""The binding through pyverbs, which no other file imports."""

from __future__ import annotations

import errno
import importlib
from collections.abc import Sequence
from functools import partial
from typing import Any, Callable, Optional

from ..runtime.crash import crash_of
from . import binding
from .binding import Connection, PortState, Region, Request

NAME = "pyverbs"


def load() -> bool:
    """A distribution's pyverbs can be installed and yet fail to load on a vendor's libibverbs."""
    try:
        for name in "addr", "cmid", "cq", "device", "mr", "pd", "qp", "wr":
            importlib.import_module(f"pyverbs.{name}")
    except ImportError:
        return False
    return True


def node_types() -> dict[str, int]:
    from pyverbs.device import get_device_list

    return {device.name.decode(): device.node_type for device in get_device_list()}


def open_device(name: str, completions: int) -> binding.Device:
    return _Device(name, completions)


class _Device:
    def __init__(self, name: str, completions: int) -> None:
        from pyverbs.cq import CQ
        from pyverbs.device import Context
        from pyverbs.pd import PD

        self._context = Context(name=name)
        self._domain, self._completions = PD(self._context), CQ(self._context, completions)
        self._regions: list[Any] = []  # pyverbs releases what Python no longer holds

    def port_state(self, number: int) -> PortState:
        state = self._context.query_port(number)
        return PortState(state.lid, int(state.active_mtu))

    def register(self, address: int, size: int, access: int) -> Region:
        from pyverbs.mr import MR

        self._regions.append(region := MR(self._domain, size, access, address=address))
        return Region(address, region.lkey, region.rkey)

    def queue_pair(self, depth: int) -> binding.QueuePair:
        from pyverbs.qp import QP

        return _QueuePair(QP(self._domain, _shape(depth, scq=self._completions, rcq=self._completions)))

    def poll(self) -> list[tuple[int, int]]:
        _, completions = self._completions.poll(binding.MOST_POLLED)
        return [(completion.wr_id, completion.status) for completion in completions]


def _shape(depth: int, **more: Any) -> Any:
    from pyverbs.qp import QPCap, QPInitAttr

    capacity = QPCap(max_send_wr=depth, max_recv_wr=1)
    return QPInitAttr(qp_type=binding.IBV_QPT_RC, cap=capacity, sq_sig_all=0, **more)


class _QueuePair:
    def __init__(self, pair: Any) -> None:
        self._pair, self.number = pair, int(pair.qp_num)
        self._requests: list[Any] = []  # a request does not keep the next one of its list alive

    def connect(self, connection: Connection) -> None:
        from pyverbs.addr import GID, AHAttr, GlobalRoute
        from pyverbs.qp import QPAttr

        route = GlobalRoute(
            dgid=GID(connection.peer_gid),
            flow_label=connection.flow_label,
            sgid_index=connection.gid_index,
            hop_limit=binding.HOP_LIMIT,
            traffic_class=connection.traffic_class,
        )
        path = QPAttr(port_num=connection.port)
        path.ah_attr = AHAttr(
            port_num=connection.port,
            dlid=connection.peer_lid,
            sl=connection.service_level,
            is_global=1,
            gr=route,
        )
        path.pkey_index, path.qp_access_flags = connection.pkey_index, binding.FULL_ACCESS
        path.path_mtu, path.dest_qp_num = connection.mtu, connection.peer_queue_pair
        path.timeout, path.retry_cnt = connection.ack_timeout, connection.retries
        path.max_rd_atomic = path.max_dest_rd_atomic = 1
        self._pair.to_rts(path)

    def prepare(self, requests: Sequence[Request], request_id: int) -> Callable[[], object]:
        from pyverbs.wr import SGE, SendWR

        head = None
        for request in reversed(requests):
            head = SendWR(
                wr_id=request_id,
                opcode=request.opcode,
                num_sge=1,
                sg=[SGE(request.address, request.size, request.local_key)],
                send_flags=binding.IBV_SEND_SIGNALED if head is None else 0,
                next_wr=head,
            )
            head.set_wr_rdma(request.remote_key, request.remote_address)
            self._requests.append(head)
        return partial(self._pair.post_send, head)

    def post_receive(self, address: int, size: int, local_key: int) -> None:
        from pyverbs.wr import SGE, RecvWR

        self._pair.post_recv(RecvWR(num_sge=1, sg=[SGE(address, size, local_key)]))


def _device_of(end: Any) -> Optional[str]:
    """pyverbs knows the device from release 42."""
    name = end.context.name
    return str(name) if name else None


def answer(address: str, service: int) -> Optional[str]:
    from pyverbs.cmid import CMID, AddrInfo

    try:
        place = AddrInfo(
            src=address, src_service=str(service), port_space=binding.RDMA_PS_TCP, flags=binding.RAI_PASSIVE
        )
        listener = CMID(creator=place, qp_init_attr=_shape(1))
        listener.listen()
    except Exception as error:
        if crash_of(error):
            raise
        raise binding.CannotListen(str(error)) from None
    connection = listener.get_request()
    # pyverbs keeps the new connection's device and protection domain on the listener.
    inbox = listener.reg_msgs(binding.CM_MESSAGE_BYTES)
    connection.post_recv(inbox)
    connection.accept()
    completion = connection.get_recv_comp()
    binding.require_arrival(completion and int(completion.status))
    return _device_of(listener)


def call(source: str, address: str, service: int) -> Optional[str]:
    from pyverbs.cmid import CMID, AddrInfo
    from pyverbs.pyverbs_error import PyverbsRDMAError

    place = AddrInfo(src=source, dst=address, dst_service=str(service), port_space=binding.RDMA_PS_TCP)
    connection = CMID(creator=place, qp_init_attr=_shape(1))
    try:
        connection.connect()
    except PyverbsRDMAError as error:
        if error.error_code != errno.ECONNREFUSED:
            raise
        connection.close()
        raise ConnectionRefusedError from None
    outbox = connection.reg_msgs(binding.CM_MESSAGE_BYTES)
    connection.post_send(outbox, flags=binding.IBV_SEND_SIGNALED)
    completion = connection.get_send_comp()
    binding.require_arrival(completion and int(completion.status))
    return _device_of(connection)
