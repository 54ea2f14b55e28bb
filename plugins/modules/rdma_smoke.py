# SPDX-License-Identifier: Apache-2.0
# The action plugin node_module runs it.

DOCUMENTATION = r"""
module: rdma_smoke
short_description: Prove and measure RDMA ports by moving bytes through them and comparing what arrived
description:
  - Tests each active port against itself, but for those that manage NVSwitches, and measures each rail's
    bandwidth to itself. The C(validate) role runs the tests between hosts.
  - Makes reliable connections on InfiniBand and RoCE, through pyverbs or else directly through libibverbs.
options:
  step:
    description: What to do.
    type: str
    choices: [loopback]
    default: loopback
  timeout:
    description: Seconds for comparing the bytes, and again for measuring.
    type: int
    default: 60
  rails:
    description:
      - The host's rails, by port, device, interface or PCI address. With none they are inferred.
      - Another port gives V(warn) for a failure, and V(unknown) where it cannot be tested.
    type: list
    elements: str
    default: []
  pkey:
    description:
      - The InfiniBand partition to test in, such as V(0x8001).
      - Without it, or where the ports cannot talk in it, any in which they can is used.
    type: str
extends_documentation_fragment:
  - railwright.cluster.active_test
  - railwright.cluster.attributes.info
author: The Railwright project
"""

EXAMPLES = r"""
- name: Test each port against itself
  railwright.cluster.rdma_smoke:
  register: loopback
  failed_when: loopback.status != "pass"
"""

RETURN = r"""
status:
  description: V(pass), V(warn), V(fail), V(unknown) or V(skip), by the worst part. None fails the task.
  returned: success
  type: str
cause:
  description: Why it is no pass, as a fixed word such as V(no_libibverbs), V(wrong_bytes) or V(busy).
  returned: success
  type: str
detail:
  description: The same as a sentence.
  returned: success
  type: str
ports:
  description: Each port's own status, its GID and P_Key, and how many bytes were C(compared) and C(wrong).
  returned: unless the node is busy
  type: list
  elements: dict
speeds:
  description: Each rail's C(gbps) to itself, and the C(tool) that measured it.
  returned: unless the node is busy
  type: list
  elements: dict
"""
