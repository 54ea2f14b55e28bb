#!/usr/bin/python
# SPDX-License-Identifier: Apache-2.0

from __future__ import annotations

DOCUMENTATION = r"""
module: host_tests
short_description: Run the tests that need no other host, in one module run
description:
  - The C(validate) role calls it in place of three modules, since each module run costs time on every host.
  - The parts that are given run in turn. One that crashes is V(unknown), and the next still runs.
options:
  cuda:
    description: The options of M(railwright.cluster.cuda_smoke), C(ptx) among them.
    type: dict
  loopback:
    description: The C(rails) and C(pkey) for the loopback of M(railwright.cluster.rdma_smoke).
    type: dict
  survey:
    description: The C(survey), C(managers) and C(timeout) of M(railwright.cluster.subnet_info).
    type: dict
  force:
    description: Test a busy node too. A survey always runs.
    type: bool
    default: false
  run:
    description: A short name of the run, in letters, digits and V(:+.-). Other runs then find the node busy.
    type: str
    default: ""
  slurm_job:
    description: The id of a Slurm job that does not make the node busy, since the tests run within it.
    type: str
    default: ""
  daemons:
    description: Programs that do not make a node busy, beside the known monitoring and storage daemons.
    type: list
    elements: str
    default: []
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
  diff_mode:
    description: Shows what it changes in diff mode.
    support: none
author: The Railwright project
"""

EXAMPLES = r"""
- name: Test a rail against itself, and survey its subnet
  railwright.cluster.host_tests:
    loopback:
      rails: [mlx5_0]
    survey:
      survey:
        mlx5_0: "0xb83fd20300da1138"
"""

RETURN = r"""
parts:
  description: What each part's own module would return, by the name of its option.
  returned: success
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.railwright.probe.within_host import take_parts


def main() -> None:
    module = AnsibleModule(
        {
            "cuda": {"type": "dict"},
            "loopback": {"type": "dict"},
            "survey": {"type": "dict"},
            "force": {"type": "bool", "default": False},
            "run": {"type": "str", "default": ""},
            "slurm_job": {"type": "str", "default": ""},
            "daemons": {"type": "list", "elements": "str", "default": []},
        },
        supports_check_mode=True,
    )
    module.exit_json(changed=False, parts=take_parts(module.params))


if __name__ == "__main__":
    main()
