---
# In layers, each over those before it: all, the machine, the family (apt or el), the distribution.
_rdma_core_stacks:
  all:
    # The packages that only a vendor stack has, besides those with "mlnx" or "ofed" in their version.
    vendor_packages: ["doca-*", "mlnx-*", "kmod-mlnx-*", ofed-scripts]
    # These packages only add a repository, and are never removed.
    repository_packages: ["doca-host*", "doca-*repo*"]
  x86_64: {architecture: x86_64}
  aarch64: {architecture: arm64-sbsa}
  apt:
    key: public_keys/nvidia-doca-debian-gpg-public-key.gpg
    # Both stacks have packages of these names. A bare system has the libraries for libpcap.
    libraries: [ibverbs-providers, "libibumad3*", "libibmad5*", "libibnetdisc5*", libibverbs1, "librdmacm1*"]
    tools: [ibacm, ibverbs-utils, infiniband-diags, libibverbs-dev, librdmacm-dev, libucx-dev, libucx0, opensm,
            perftest, python3-pyverbs, rdma-core, rdmacm-utils, ucx, ucx-utils]
  # `older_folder` is for DOCA's releases before 3.2.
  debian: {folder: "debian{release}"}
  ubuntu: {folder: "ubuntu{version}", older_folder: "ubuntu{version}"}
  el:
    key: public_keys/nvidia-doca-rpm-gpg-public-key.asc
    folder: "rhel{release}"
    older_folder: "rhel{version}"
    libraries: [libibumad, libibverbs, librdmacm]
    tools: [ibacm, infiniband-diags, libibverbs-utils, librdmacm-utils, opensm, perftest, python3-pyverbs, rdma-core,
            rdma-core-devel, ucx, "ucx-*"]
  ol: {folder: "ol{release}", older_folder: "ol{version}"}
_rdma_core_doca_files:
  apt:
    - /etc/apt/sources.list.d/railwright-doca.sources
    - /etc/apt/sources.list.d/railwright-doca.list
    - /etc/apt/preferences.d/railwright-doca
    - /etc/apt/auth.conf.d/railwright-doca.conf
    - /etc/apt/keyrings/railwright-doca.asc
  dnf:
    - /etc/yum.repos.d/railwright-doca.repo
    - /etc/pki/rpm-gpg/railwright-doca.asc

_rdma_core_modules: "{{ rdma_core_modules + (['rdma_rxe'] if rdma_core_soft_roce | default([]) else []) }}"
_rdma_core_is_vendors: "{{ _rdma_core_node.has_vendor_stack or rdma_core_stack | default('') == 'doca' }}"
# In check mode a new stack is only planned, and its plan has the packages.
_rdma_core_is_only_planned: "{{ ansible_check_mode and _rdma_core_stack.plan.steps | default([]) | length > 0 }}"
_rdma_core_needs_modules: "{{ not (_rdma_core_is_only_planned and rdma_core_stack == 'doca') }}"
_rdma_core_optional: >-
  {{ dict((_rdma_core_node.kernel_metapackages if _rdma_core_needs_modules else [])
          | product(['The next kernel will lack the RDMA modules.']))
     | combine({'python3-pyverbs': 'Validation then calls libibverbs directly.'}
               if _rdma_core_is_vendors and not _rdma_core_is_only_planned and 'python3-pyverbs' in rdma_core_packages else {}) }}
_rdma_core_mirror: "{{ rdma_core_doca_repository | railwright.cluster.split_login }}"
_rdma_core_key: "{{ rdma_core_doca_key_url | railwright.cluster.split_login }}"
